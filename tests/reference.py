"""What is generated from the code: the settings page, and the list of public names.

python -m tests.reference    rewrites docs/settings.md
"""

import dataclasses
import inspect
import re
from pathlib import Path

import typer

import sentinel_cls
from sentinel_cls import cli
from sentinel_cls.config import SECTIONS, SETTINGS
from sentinel_cls.settings import to_toml

PAGE = Path("docs/settings.md")
_INTRODUCTION = """# Settings

<!-- Generated from sentinel_cls/config.py by `python -m tests.reference`. -->

Give settings in a pipeline file (`PIPELINE=x.toml`, `--config x.toml`), or over it as pairs
(`SET="train.epochs=3 train.lr=1e-3"`, `--set train.epochs=3`). Values are TOML, and a bare word is
text. Paths are relative to where you run the command. `sentinel-cls init` writes a file to start
from, and [`pipelines/`](../pipelines) has examples.
"""


def settings_page():
    lines = [_INTRODUCTION]
    for name, section in SECTIONS.items():
        lines += [
            f"## {name}\n\n{section.__doc__}\n",
            "| Setting | Default | Meaning |\n|---|---|---|",
        ]
        for key, field in section.model_fields.items():
            default = field.get_default(call_default_factory=True)
            choices = re.search(r"^typing.Literal\[(.*)\]$", str(field.annotation))
            listed = f" One of {choices[1]}.".replace("'", "`") if choices else ""
            shown = "" if default is None else f"`{to_toml(default)}`"
            lines.append(f"| `{name}.{key}` | {shown} | {field.description}{listed} |")
        lines.append("")
    return "\n".join(lines)


def interface():
    """Lists of names, to which a later release may only add."""
    from sentinel_cls.predict.classifier import Classifier, Prediction
    from sentinel_cls.predict.maps import SceneMap

    calls = {
        name: getattr(sentinel_cls, name) for name in sentinel_cls.__all__ if name[0].islower()
    }
    calls |= {
        f"model.{name}": getattr(Classifier, name)
        for name in ("predict", "predict_array", "predict_scene")
    }
    results = [
        Prediction,
        SceneMap,
        *(inspect.signature(call).return_annotation for call in calls.values()),
    ]
    return {
        "names": sentinel_cls.__all__,
        "settings": SETTINGS,
        "make": re.findall(r"^(\w+):.*##", Path("Makefile").read_text(), re.M),
        **{f"{name}()": list(inspect.signature(call).parameters) for name, call in calls.items()},
        **{
            kind.__name__: [f.name for f in dataclasses.fields(kind)]
            for kind in results
            if dataclasses.is_dataclass(kind)
        },
        **{
            f"sentinel-cls {name}": [
                option for parameter in command.params for option in parameter.opts
            ]
            for name, command in typer.main.get_command(cli.app).commands.items()
        },
    }


if __name__ == "__main__":
    PAGE.write_text(settings_page())
