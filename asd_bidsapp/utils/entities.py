"""The parser of BIDS entities in names."""

import re

ENTITY_PATTERN = re.compile(r"(?:^|_)([a-z]+)-([^_]+)")


def parse_entity_pairs(name: str) -> list[tuple[str, str]]:
    """Return the (key, value) pairs of an underscore-separated name, in their order.

    Any lower-case key is an entity, and values stay strings: `run-01` and `run-1` differ.

    pybids' `parse_file_entities` cannot replace this function. It drops the keys that are not in
    its configuration, which would merge distinct runs, and it does not keep their order. Its
    import would also delay the group level, which needs nothing else from pybids.
    """
    return ENTITY_PATTERN.findall(name)
