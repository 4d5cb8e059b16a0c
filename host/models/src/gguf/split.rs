//! The names of a model that is split over files: `STEM-00001-of-00003.gguf` and so on.

/// The names of all the parts, if `name` is one of them.
pub(crate) fn part_names(name: &str) -> Option<Vec<String>> {
    let (stem, count) = parse(name)?;
    Some(
        (1..=count)
            .map(|number| format!("{stem}-{number:05}-of-{count:05}.gguf"))
            .collect(),
    )
}

/// A file's name without its part number and extension.
pub(crate) fn model_stem(name: &str) -> &str {
    match parse(name) {
        Some((stem, _)) => stem,
        None => name.strip_suffix(".gguf").unwrap_or(name),
    }
}

fn parse(name: &str) -> Option<(&str, u32)> {
    let (rest, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (stem, number) = rest.rsplit_once('-')?;
    let five_digits = |text: &str| text.parse::<u32>().ok().filter(|_| text.len() == 5);
    let (number, count) = (five_digits(number)?, five_digits(count)?);
    (1..=count).contains(&number).then_some((stem, count))
}
