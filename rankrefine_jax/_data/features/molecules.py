"""Molecules as a fingerprint and two blocks of descriptors, by RDKit."""

import numpy as np

from rankrefine_jax._data.extras import import_extra
from rankrefine_jax._data.progress import report_progress

_BITS = 1024
_LONGEST = 2000  # characters; the descriptors of a polymer take long
# The few that drive most properties have a block of their own, so that the many cannot drown them.
_PROPERTIES = (
    *("MolWt", "HeavyAtomCount", "MolLogP", "MolMR", "TPSA", "FractionCSP3", "NumHeteroatoms"),
    *("NumHDonors", "NumHAcceptors", "NHOHCount", "NOCount", "NumRotatableBonds"),
    *("RingCount", "NumAromaticRings", "NumAliphaticRings"),
)
_PARTS = "SMR_VSA", "SlogP_VSA", "PEOE_VSA", "fr_"  # areas of the surface, and functional groups


def molecule_features(smiles: list[str]) -> dict[str, np.ndarray]:
    """A text that is no molecule gets no bits, and gaps for its descriptors."""
    import_extra("rdkit", extra="chem", purpose="Learning from SMILES")
    from rdkit import Chem, rdBase
    from rdkit.Chem import Descriptors
    from rdkit.Chem import rdFingerprintGenerator as generators

    functions = dict(Descriptors.descList)
    names = [*_PROPERTIES, *sorted(name for name in functions if name.startswith(_PARTS))]
    morgan = generators.GetMorganGenerator(
        radius=2,
        fpSize=_BITS,
        countSimulation=True,
        atomInvariantsGenerator=generators.GetMorganFeatureAtomInvGen(),
    )
    strict = Chem.SmilesParserParams()
    strict.parseName = False  # type: ignore[assignment]  # or "CO poisoning" would be methanol
    bits = np.zeros((len(smiles), _BITS), bool)
    numbers = np.full((len(smiles), len(names)), np.nan, np.float32)
    with rdBase.BlockLogs():
        for row, text in enumerate(smiles):
            if len(text) <= _LONGEST and (molecule := Chem.MolFromSmiles(text, strict)):
                bits[row] = morgan.GetFingerprintAsNumPy(molecule)
                numbers[row] = [functions[name](molecule) for name in names]
            report_progress(row + 1, len(smiles))
    properties, parts = np.split(numbers, [len(_PROPERTIES)], axis=1)
    return {"fingerprint": bits, "properties": properties, "parts": parts}
