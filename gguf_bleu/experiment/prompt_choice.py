"""The prompt that `pick` and `pull` give a model, which is the one that people would use it with."""

from dataclasses import replace

from gguf_bleu import prompts
from gguf_bleu.events import Listener
from gguf_bleu.experiment import without_references
from gguf_bleu.experiment.backends import Description
from gguf_bleu.experiment.design import Experiment
from gguf_bleu.weights.candidates import Candidate


def suited_to(
    candidate: Candidate, description: Description | None, experiment: Experiment, emit: Listener
) -> Experiment:
    """A style that the user has chosen is kept."""
    is_chat = "-chat" in candidate.name.lower() or (description and description.is_for_chat)
    if is_chat and experiment.pairs[0].recipes[0].style.name == "auto":
        chat = prompts.Style("chat")
        pairs = [
            replace(pair, recipes=[replace(recipe, style=chat) for recipe in pair.recipes])
            for pair in experiment.pairs
        ]
        return replace(experiment, pairs=pairs)
    if description and description.info.prompt == "few-shot":
        return without_references.with_examples(experiment, emit)
    return experiment
