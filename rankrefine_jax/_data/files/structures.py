"""Pictures of molecules, for descriptions that are SMILES."""

import re
from typing import Any

import polars as pl

from rankrefine_jax._data.extras import MissingExtraError, import_extra

_ATOM = r"(\[[^\s\[\]]+\]|Cl|Br|[BCNOPSFIbcnops])"
_EXTENSION = r"( +\|.*\|)?"  # of CXSMILES
_SMILES = rf"^({_ATOM}|\*)({_ATOM}|[0-9()=#$:/\\%.*-])*{_EXTENSION}$"
_LONGEST = 1000  # laying out a polymer takes long, and shows nothing at this size


def holds_smiles(texts: pl.Series) -> bool:
    """Short codes such as B or NO are valid SMILES too, so some text must be longer."""
    matching = texts.filter(texts.str.contains(_SMILES))
    return 2 * len(matching) > len(texts) and bool((matching.str.len_chars() >= 5).any())


def draw_structure(smiles: str, width: int, height: int) -> bytes | None:
    """A PNG, or None if the text is no molecule."""
    import_extra("rdkit", extra="chem", purpose="Drawing structures")
    try:
        from rdkit import Chem, rdBase
        from rdkit.Chem.Draw import rdMolDraw2D
    except ImportError as error:  # as on a server without X11's libraries
        raise MissingExtraError(f"RDKit cannot load what it draws with ({error}).") from None

    # RDKit would take all after a space for a name, and draw only the first word.
    if len(smiles) > _LONGEST or not re.fullmatch(rf"\S+{_EXTENSION}", smiles.strip()):
        return None
    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(smiles.strip())
    if molecule is None:
        return None
    canvas = rdMolDraw2D.MolDraw2DCairo(width, height)
    options: Any = canvas.drawOptions()  # RDKit's stubs give its fields the wrong type
    options.fixedBondLength = width / 8
    rdMolDraw2D.PrepareAndDrawMolecule(canvas, molecule)
    canvas.FinishDrawing()
    return canvas.GetDrawingText()
