"""Updates of `dataset_description.json`."""

import json

from asd_bidsapp import __version__
from asd_bidsapp.io.derivatives.dataset_description import write_dataset_description


def test_version_update_preserves_user_fields(tmp_path):
    app_entry = {"Name": "asd-bidsapp", "Version": "0.0.1", "CodeURL": "here"}
    expected = {"Name": "Study", "Authors": ["A"], "GeneratedBy": [{"Name": "Manual"}, app_entry]}
    (path := tmp_path / "dataset_description.json").write_text(json.dumps(expected))
    write_dataset_description(tmp_path)
    app_entry["Version"] = __version__
    assert json.loads(path.read_text()) == expected
