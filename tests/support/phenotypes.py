"""Phenotype tables that are written from text or from columns, and read back."""

import numpy as np

from asd_bidsapp.config import PhenotypeOptions
from asd_bidsapp.study.phenotypes import read_phenotypes


def parse_phenotypes(directory, content, subjects=("01", "02"), sessions=None, **options):
    """Write `content` to `participants.tsv` in `directory`, and read it with `options`."""
    path = directory / "participants.tsv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    sessions_by_subject = sessions or dict.fromkeys(subjects, ())
    return read_phenotypes(path, PhenotypeOptions(**options), sessions_by_subject)


def get_labels(phenotypes):
    """Return the label of each subject: 1 for a case, 0 for a control, and -1 for neither."""
    return phenotypes.subject_table["label"].fillna(-1).astype(int).to_dict()


def format_table_with_column(column_name, values):
    """Return CSV text with identifiers, alternating diagnoses, and a column of `values`."""
    rows = [
        f"{number:02},{'ASD' if number % 2 else 'TD'},{value}"
        for number, value in enumerate(values, 1)
    ]
    return "\n".join([f"id,dx,{column_name}", *rows])


def load_with_columns(dataset, columns, **options):
    """Load `dataset` with additional phenotype `columns`, whose values repeat to fill the table."""
    row_count = len(dataset.phenotypes)
    filled_columns = {name: np.resize(values, row_count) for name, values in columns.items()}
    dataset.save_phenotypes(dataset.phenotypes.assign(**filled_columns))
    return dataset.load_study(**options)
