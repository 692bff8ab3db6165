"""Print the tables of docs/results.md.

    python -m benchmarks.reproduce PCP OUT [PART ...]

PCP is a directory of ABIDE's time series. Analyses are written to OUT; existing ones are reused.
"""

import argparse
from pathlib import Path

from benchmarks.reproduce import (
    accuracy,
    imputation,
    papers,
    questions,
    reference,
    shifts,
    yin_departures,
)
from benchmarks.reproduce.abide import Abide

PARTS = {
    "models": accuracy.compare_presets,
    "abide-labs": reference.evaluate_abide_sites,
    "dparsf-labs": reference.evaluate_dparsf_sites,
    "shifts": shifts.print_shifts,
    "rejections": shifts.print_rejections,
    "multiband-labs": reference.evaluate_multiband_sites,
    "imputation": imputation.print_comparison,
    "pretraining": accuracy.compare_pretraining,
    "learning-curve": accuracy.print_learning_curve,
    "projection": questions.check_projection,
    "targets": questions.predict_targets,
    "heinsfeld": papers.replicate_heinsfeld,
    "full-width": papers.compare_full_width,
    "yin-cc200": papers.replicate_yin_on_cc200,
    "yin-ho": papers.replicate_yin_on_harvard_oxford,
    "yin-departures": yin_departures.print_departures,
}
OPTIONAL_PARTS = {"literal": papers.replicate_paper_schedule}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pcp", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", help=f"by default {', '.join(PARTS)}; or literal")
    arguments = parser.parse_args()
    parts = {name: (PARTS | OPTIONAL_PARTS)[name] for name in arguments.parts or PARTS}
    abide = Abide(arguments.pcp.absolute(), arguments.out.absolute())
    for name, run_part in parts.items():
        print(f"\n## {name}", flush=True)
        run_part(abide)
