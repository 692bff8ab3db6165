"""Hypothesis settings and strategies for fuzzing file readers."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from asd_bidsapp.errors import AppError

FUZZ_SETTINGS = settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100
)
EDGE_CASE_CELLS = st.sampled_from(
    ["", "n/a", "0", "1", "2", "-3.5", "1,5", "1e30", "1e400", "é", '"', "True"]
)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
) | st.sampled_from([10**400, "simple", "all", "full"])


@st.composite
def generate_tsv(draw, required_columns, optional_columns):
    """Generate a TSV text with all `required_columns` and up to three `optional_columns`."""
    names = [*required_columns, *draw(st.lists(st.sampled_from(optional_columns), max_size=3))]
    integers = st.integers(1, 30).map(str)
    cells = integers | integers | integers | EDGE_CASE_CELLS
    rows = st.lists(cells, min_size=len(names), max_size=len(names))
    return "\n".join(map("\t".join, [names, *draw(st.lists(rows, max_size=3))]))


def try_read(read, path):
    """Return `read()`, or None if it raises an `AppError`, whose message must name `path`."""
    try:
        return read()
    except AppError as error:
        error_message = str(error)
    assert path.stem in error_message
    return None
