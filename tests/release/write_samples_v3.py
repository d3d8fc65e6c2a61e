"""Write the sample of version 3 of the calibration file, with the results that the package gives.

python tests/release/write_samples_v3.py FOLDER
"""

import sys
from pathlib import Path

from write_samples_v2 import write_calibration

if __name__ == "__main__":
    write_calibration("piled", Path(sys.argv[1]) / "calibrations" / "v3-piled")
