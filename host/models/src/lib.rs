//! Turns files into a model and its tokenizer.
