"""Hands the vendors' packages on to the Python processes that this one starts."""

import json
import os
import sys

from tilecast.compat import settings, startup
from tilecast.compat.aliases import VENDORS


def pass_on_to_children() -> None:
    """It changes the environment, so only the command calls it."""
    folder, options = os.path.dirname(startup.__file__), settings.options
    others = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([folder, *others]))
    os.environ["_TILECAST_COMPAT"] = json.dumps(
        {
            "prefix": sys.prefix,
            "triggers": ["torch", *VENDORS],
            "device": options.device,
            "skip_padding": options.skip_padding,
        }
    )
