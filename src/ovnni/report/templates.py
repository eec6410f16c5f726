"""The pages' templates. Everything that goes into them is escaped."""

import base64
from hashlib import sha256
from pathlib import Path

import jinja2

FOLDER = Path(__file__).parent / "pages"
TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(FOLDER), autoescape=True, undefined=jinja2.StrictUndefined
)
_SLIDER = (FOLDER / "slider.js").read_text(encoding="utf-8")
# A page may run this one script, which its policy names by hash, and can load nothing.
TEMPLATES.globals["slider_script"] = _SLIDER
TEMPLATES.globals["slider_hash"] = base64.b64encode(sha256(_SLIDER.encode()).digest()).decode()
