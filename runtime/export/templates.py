"""Filling in the templates of an export's C header and JavaScript, which lie beside this file."""

import json
import re
from pathlib import Path
from string import Template


def fill_template(file_name: str, **values: object) -> str:
    template = Path(__file__).with_name(file_name).read_text(encoding="utf-8")
    return Template(template).substitute(values)


def escape_for_comment(value: object) -> str:
    """Return a value's text in a form that cannot end a C or JavaScript comment, or a line."""
    one_line = json.dumps(str(value))[1:-1]
    # A space between any two of these characters breaks up `*/`, `/*` and trigraphs such as `??/`.
    return re.sub(r"(?<=[*/?])(?=[*/?])", " ", one_line)
