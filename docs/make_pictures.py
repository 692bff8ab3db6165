"""Run the tutorials, and regenerate their pictures: `python -m docs.make_pictures [DIRECTORY]`.

The data are simulated. If DIRECTORY is given, its existing tutorial outputs are used.
"""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image

from tests.docs.manual import TUTORIALS, run_tutorial
from tests.support.browser import open_report

PICTURE_DIRECTORY = Path(__file__).parent / "pictures"
ANALYSIS_DIRECTORY = "demo/out/group/main"
FIGURE_PATHS = {
    "models": f"{ANALYSIS_DIRECTORY}/figures/models.png",
    "networks": f"{ANALYSIS_DIRECTORY}/figures/systems.png",
    "reference": "demo/lab-out/group/main/figures/models.png",
}


def save_picture(image: Image.Image, name: str, max_size: tuple[int, int]) -> None:
    image = image.convert("RGB")
    image.thumbnail(max_size, Image.Resampling.LANCZOS)
    image.quantize(256).save(PICTURE_DIRECTORY / f"{name}.png", optimize=True)


def render_pictures(tutorial_directory: Path) -> None:
    for name, figure_path in FIGURE_PATHS.items():
        save_picture(Image.open(tutorial_directory / figure_path), name, (800, 560))
    with open_report(tutorial_directory / ANALYSIS_DIRECTORY / "report.html") as page:
        page.set_viewport_size({"width": 900, "height": 900})
        height = page.locator("nav").bounding_box()["y"]
        screenshot = page.screenshot(clip={"x": 0, "y": 0, "width": 900, "height": height})
    save_picture(Image.open(io.BytesIO(screenshot)), "verdict", (900, 900))


if __name__ == "__main__":
    if sys.argv[1:]:
        render_pictures(Path(sys.argv[1]).absolute())
    else:
        with tempfile.TemporaryDirectory() as temporary_directory:
            for tutorial in TUTORIALS:
                run_tutorial(tutorial, temporary_directory)
            render_pictures(Path(temporary_directory))
