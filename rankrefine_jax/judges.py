"""Get comparisons from a language model, or from any function."""

from rankrefine_jax._judges.asking import ask, ask_in_rounds
from rankrefine_jax._judges.job import Answers
from rankrefine_jax._judges.judge import JudgeError
from rankrefine_jax._judges.language_model import LanguageModel

__all__ = ["Answers", "JudgeError", "LanguageModel", "ask", "ask_in_rounds"]
