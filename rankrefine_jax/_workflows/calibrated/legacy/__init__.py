"""Calibration files of versions 1 and 2, which keep the models that wrote them. Nothing fits those.

Each model meets an interface of `_models/calibrated/calibration.py`, so the rest of the package
needs no versions. Version 1 is a `QueryModel`, and version 2 a `StudyModel`.
"""

from rankrefine_jax._workflows.calibrated.legacy import version1, version2
from rankrefine_jax._workflows.calibrated.legacy.version1_model import FirstModel
from rankrefine_jax._workflows.calibrated.legacy.version2_model import SecondModel

READERS = {1: version1.read, 2: version2.read}
WRITERS = {FirstModel: version1.to_plain, SecondModel: version2.to_plain}
FITS = {FirstModel: version1.FirstFit, SecondModel: version2.SecondFit}
