"""Draw `make demo`'s result and page as the README's pictures: python -m scripts.demo_picture"""

import io
import os
import re
import shutil
import subprocess
from pathlib import Path

from playwright.sync_api import sync_playwright
from rich.console import Console
from rich.text import Text

if __name__ == "__main__":
    terminal = os.environ | {"FORCE_COLOR": "1", "COLUMNS": "80"}
    output = subprocess.check_output(["make", "--silent", "demo"], env=terminal, text=True)
    console = Console(record=True, width=80, file=io.StringIO())
    console.print(Text.from_ansi(output.rstrip()))
    # Without the web font, the picture needs no network.
    picture = re.sub(r"@font-face \{.*?\}", "", console.export_svg(title="make demo"), flags=re.S)
    Path("docs/demo.svg").write_text(picture, "utf-8")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 760})
        page.goto(Path("demo.html").absolute().as_uri())
        page.screenshot(path="docs/page.png")
