"""A log-likelihood task of lm-eval gives the same numbers through the server as in transformers."""

from pathlib import Path

import lm_eval
import pytest
from lm_eval.tasks import TaskManager

TASK = {
    "task": "questions",
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"test": str(Path(__file__).with_name("questions.jsonl"))}},
    "test_split": "test",
    "output_type": "multiple_choice",
    "doc_to_text": "text",
    "doc_to_choice": "choices",
    "doc_to_target": "answer",
    "metric_list": [{"metric": "acc"}],
}


def evaluate(backend, **arguments):
    """The accuracy, each choice's log-likelihood, and whether each is the greedy continuation."""
    outcome = lm_eval.simple_evaluate(
        model=backend,
        model_args=arguments,
        tasks=[dict(TASK)],
        task_manager=TaskManager(include_defaults=False),
        batch_size=8,
        device="cpu",
        bootstrap_iters=0,
    )
    scores = [
        pair for sample in outcome["samples"]["questions"] for pair in sample["filtered_resps"]
    ]
    return outcome["results"]["questions"]["acc,none"], *zip(*scores, strict=True)


def test_log_likelihoods_are_those_of_transformers(small):
    url = f"{small.url}/v1/completions"
    accuracy, ours, greedy = evaluate("local-completions", model=small.model, base_url=url)
    expected = evaluate("hf", pretrained=small.model, dtype="float32")
    worst = max(abs(one - other) for one, other in zip(ours, expected[1], strict=True))
    print(f"accuracy {accuracy} and {expected[0]}; {len(ours)} scores, at most {worst:.4f} apart")
    assert len(ours) == 24
    assert (accuracy, ours, greedy) == (
        expected[0],
        pytest.approx(expected[1], abs=0.05),
        expected[2],
    )
