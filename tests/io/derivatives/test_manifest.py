"""Ownership of the files that embed a checksum: subject reports, figures and `CITATION.md`."""

import pytest

from asd_bidsapp.io.derivatives.manifest import read_with_checksum, write_with_checksum


def test_managed_file_is_replaced_and_deleted(tmp_path):
    path = tmp_path / "sub-01.html"
    write_with_checksum(path, "old")
    write_with_checksum(path, "new")
    assert read_with_checksum(path).startswith(b"new")
    write_with_checksum(path, None)
    assert not path.exists()


@pytest.mark.parametrize("text", ["new", None])
@pytest.mark.parametrize(
    "modify_content",
    [
        pytest.param(lambda content: b"foreign content", id="foreign"),
        pytest.param(lambda content: b"Note. " + content, id="modified"),
        pytest.param(lambda content: b"", id="empty"),
    ],
)
def test_unmanaged_file_is_preserved(tmp_path, modify_content, text):
    write_with_checksum(path := tmp_path / "sub-01.html", "old")
    path.write_bytes(expected := modify_content(path.read_bytes()))
    write_with_checksum(path, text)
    assert path.read_bytes() == expected
