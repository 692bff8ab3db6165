"""Tests of parsing label and coordinate tables in the formats of published atlases."""

import pandas as pd
import pytest

from asd_bidsapp.errors import DataError
from tests.support.atlases import (
    INDEX_NAME_TABLE,
    REGION_NAMES,
    load_atlas,
    load_regions,
    save_label_image,
    write_text,
)
from tests.support.fmriprep import write_tsv

CENTRES = ((0, -52.5, 18), (-1.5, 54, 27), (46, -60, 30))


def format_rows(template, labels=(3, 1, 4, 2), first_index=1):
    """Format a line for each label. The default order is unsorted, so the index is required."""
    return "".join(
        template.format(index=label - 1 + first_index, name=REGION_NAMES[label - 1], label=label)
        + "\n"
        for label in labels
    )


LABEL_TABLES = {
    "schaefer": format_rows("{index}\t{name}\t120\t18\t13{label}\t0"),
    "freesurfer": "#$Id: LUT, v 1 $\n\n#No. Label Name:  R G B A\n\n0  Unknown  0 0 0 0\n"
    + format_rows("{index}   {name}    70  130 18{label} 0")
    + "# more\n9  Unused\t1 2 3 0\n",
    "mricron": format_rows("{index} {name} 200{label}"),
    "aal": format_rows("F{label}\t{name}\t{index}"),
    "space-separated": format_rows("{index} {name}"),
    "comma-separated": "# From ROI_MNI_V4.txt, of AAL,\n" + format_rows("{index},{name}"),
    "trailing delimiter": format_rows("{index},{name},"),
    "name first": format_rows("{name};{index}"),
    "spaces then tabs": format_rows("{index} {name}\t120\t18\t13{label}"),
    "workbench": format_rows("{name}\n{index} 171 243 85 255"),
    "itk-snap": '# IDX -R- -G- -B- -A-- VIS MSH LABEL\n0 0 0 0 0 0 0 "Clear Label"\n'
    + format_rows('  {index} 255 0 0 1 1 1 "{name}"'),
    "names": "\n".join(REGION_NAMES),
    "background and names": "\n".join(["Background", *REGION_NAMES]),
    "unrecognised header": "Parcel,Description,Hemisphere\n" + format_rows("{index},{name},left"),
    "unrecognised index": "name,voxels,wert\n" + format_rows("{name},90{label},{index}"),
    "row numbers": ",name,ROI_ID\n0,bg,0\n1,Vermis,4\n2,Area 4,3\n3,Insula,2\n4,Pole r,1\n",
    "sizes without index": "name,voxels\n" + format_rows("{name},90{label}", labels=(1, 2, 3, 4)),
    "title": "My atlas\n\n" + format_rows("{index}\t{name}"),
    "space-separated header": "index name\n" + format_rows("{index} {name}"),
    "zero-based": "index\tname\n" + format_rows("{index}\t{name}", first_index=0),
    "zero-based without header": format_rows("{index} {name}", first_index=0),
}


def load_region_names(directory, table_text, labels=(1, 2, 3, 4)):
    """Return the region names of an image with `labels` whose label table is `table_text`."""
    write_text(directory / "a.txt", table_text)
    return load_regions(save_label_image(directory / "a.nii", labels)).names


@pytest.mark.parametrize("table_format", LABEL_TABLES)
def test_label_table_formats_name_regions(tmp_path, table_format):
    assert load_region_names(tmp_path, LABEL_TABLES[table_format]) == REGION_NAMES


@pytest.mark.parametrize(
    "names",
    [
        ("FP r (Frontal Pole Right)", "aSTG r (Superior Temporal Gyrus, anterior)", "Ver3", "x4"),
        tuple(f"DefaultMode.N{index} (1,{index},-3)" for index in range(4)),
        ("Visual 1", "Visual 2", "Motor 1", "Motor 2"),
    ],
)
def test_name_only_lines_are_not_split(tmp_path, names):
    assert load_region_names(tmp_path, "\n".join(names)) == names


def test_headerless_workbook_names_regions(tmp_path):
    table = pd.DataFrame({"index": [4, 3, 2, 1], "name": REGION_NAMES[::-1]})
    table.to_excel(tmp_path / "a.xlsx", index=False, header=False)
    assert load_regions(save_label_image(tmp_path / "a.nii")).names == REGION_NAMES


def test_column_with_image_labels_becomes_index(tmp_path):
    names = load_region_names(tmp_path, LABEL_TABLES["mricron"], (2004, 2002))
    assert names == ("Insula", "Vermis")


@pytest.mark.parametrize("table_format", ["names", "background and names", "zero-based"])
def test_absent_label_does_not_shift_names(tmp_path, table_format):
    names = load_region_names(tmp_path, LABEL_TABLES[table_format], (1, 3, 4))
    assert names == ("Pole r", "Area 4", "Vermis")


@pytest.mark.parametrize(
    ("table_text", "labels", "message"),
    [
        (LABEL_TABLES["zero-based"], (1, 2, 3), "assigns index 0 to 'Pole r'"),
        ("Background\na\nb\nc", (1, 2, 3, 4), "3 rows for the 4 regions"),
        ("code,name\n5,a\n6,b\n7,c\n8,d", (1, 2, 3, 4), "no row for label 1"),
        ("name,p,q\na,1,2\nb,2,1", (1, 2), "several columns"),
        ("1 a\n2 b\nc\n4 d", (1, 2, 3, 4), "line 3"),
        ("code,name\n1,a\n2,b\n3?,c\n4,d", (1, 2, 3, 4), "line 4"),
        ("1;a\n1,001;b\n1,002;c", (1, 1001, 1002), "line 2.*could be 1.001 or 1001"),
        ("", (1, 2), "0 rows"),
    ],
)
def test_ambiguous_label_table_raises_error(tmp_path, table_text, labels, message):
    with pytest.raises(DataError, match=message):
        load_region_names(tmp_path, table_text, labels)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"index": range(1, 7), "name": list("abcdef")}, "no row for label 7"),
        ({"name": list("abcde")}, "5 rows for the 6 regions"),
        ({"index": [3, 3], "name": list("ab")}, "line 3"),
        ({"colour": ["red"]}, "2 rows for the 6 regions"),
    ],
)
def test_mismatched_label_table_raises_error(block_atlas, table, message):
    write_tsv(block_atlas.with_name("blocks.tsv"), table)
    with pytest.raises(DataError, match=message):
        load_atlas(block_atlas)


def test_table_encoding_does_not_change_atlas(block_atlas):
    tsv_path = write_tsv(block_atlas.with_name("blocks.tsv"), {"name": ["Lobe \xe9", *"bcdef"]})
    expected = load_atlas(block_atlas)
    tsv_path.unlink()
    lines = "My atlas", "Name;Colour", "Lobe\xa0e\u0301;red", *"bcdef"
    block_atlas.with_name("blocks.CSV").write_text("\r\n".join(lines), "utf-8-sig")
    assert load_atlas(block_atlas) == expected


@pytest.mark.parametrize(
    ("header", "row_template", "first_name"),
    [
        ("ROI Label,ROI Name,R,A,S\n", "{index},s{index},{x},{y},{z}", "s1"),
        ("R\tA\tS\n", "{x}\t{y}\t{z}", "1"),
        ("name x y z\n", "s{index} {x} {y} {z}", "s1"),
        ("", "{x} {y} {z}", "1"),
        ("", "   {x:.7e}   {y:.7e}   {z:.7e}", "1"),
        ("", "{index},{x},{y},{z}", "1"),
        ("", "{x};{y};{z};5", "1"),
        ("", "{x}\t{y}\t{z}\tseed {index}", "seed 1"),
        ("", "Left seed{index} {x} {y} {z}", "Left seed1"),
    ],
)
def test_coordinate_table_formats_give_centres(tmp_path, header, row_template, first_name):
    rows = [
        row_template.format(index=index, x=x, y=y, z=z)
        for index, (x, y, z) in enumerate(CENTRES, 1)
    ]
    regions = load_regions(write_text(tmp_path / "seeds.txt", header + "\n".join(rows)))
    assert (regions.centres, regions.names[0]) == (CENTRES, first_name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_unicode_minus_gives_negative_coordinates(tmp_path, encoding):
    rows = "name,x,y,z", "PCC,0,\u221252.5,18", "mPFC \xe9,\u22121.5,54,27"
    (path := tmp_path / "seeds.csv").write_text("\n".join(rows), encoding)
    regions = load_regions(path)
    assert regions.names == ("PCC", "mPFC \xe9")
    assert regions.centres == ((0, -52.5, 18), (-1.5, 54, 27))


@pytest.mark.parametrize(
    "table_text", ["3 10 20 6\n8 -4 20 4", "1 a 120 18 131\n2 b 120 18 132", INDEX_NAME_TABLE]
)
def test_ambiguous_coordinate_columns_require_header(tmp_path, table_text):
    with pytest.raises(DataError, match="name them in a header"):
        load_atlas(write_text(tmp_path / "seeds.txt", table_text))


def test_spreadsheet_error_is_not_comment(tmp_path):
    with pytest.raises(DataError, match="line 1: '#REF!'"):
        load_atlas(write_text(tmp_path / "seeds.csv", "#REF!,1,2\n4,5,6\n9,8,7\n3,3,3"))
