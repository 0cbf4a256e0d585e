"""Time the response of the browser page to the threshold slider, on a 12-megapixel image in Chromium.

python benchmarks/browser.py IMAGE [OPTIONS OF mmseg-cod serve]
"""

import io
import shutil
import statistics
import subprocess
import sys

from PIL import Image
from playwright.sync_api import sync_playwright

from mmseg_cod.datasets.readers import read_image

_MOVE_SLIDER = """async threshold => {
    const [slider, container] = ["slider", "image"].map(id => document.getElementById(id));
    const [previousImage, start] = [container.firstChild, performance.now()];
    const measureUntil = async condition => {
        while (!condition()) await new Promise(requestAnimationFrame);
        return performance.now() - start;
    };
    slider.value = threshold;
    slider.dispatchEvent(new Event("input", {bubbles: true}));
    return [
        await measureUntil(() => container.firstChild !== previousImage),
        await measureUntil(() => !document.querySelector("#summary.busy")),
    ];
}"""


def print_latencies(url: str, jpeg: bytes) -> None:
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(url)
        page.locator("#files").set_input_files({"name": "image.jpg", "mimeType": "image/jpeg", "buffer": jpeg})
        print("Median and maximum of 18 slider moves, in ms, until the preview and the count are displayed:")
        for view in ("Overlay", "Mask", "Cutout"):
            page.get_by_label(view).check()
            page.locator("#summary:not(.busy)").wait_for(timeout=120_000)
            samples = [page.evaluate(_MOVE_SLIDER, step / 20) for step in range(1, 19)]
            columns = (f"{statistics.median(times):5.0f} {max(times):5.0f}" for times in zip(*samples, strict=True))
            print(f"{view:8}", *columns, sep="  ")


def main() -> None:
    buffer = io.BytesIO()
    Image.fromarray(read_image(sys.argv[1])).resize((4000, 3000)).save(buffer, "JPEG", quality=90)
    command = [sys.executable, "-m", "mmseg_cod", "serve", "--port", "0", *sys.argv[2:]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            print_latencies(server.stdout.readline().split()[1], buffer.getvalue())
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
