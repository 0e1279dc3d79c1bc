"""Python imports this as it starts, since `otelmw run` puts this directory on `PYTHONPATH`.

A child process may be any Python, so this file asks little of the language.
"""

import importlib
import os
import sys


def _instrument() -> None:
    is_the_command = os.environ.pop("OTELMW_IS_THE_COMMAND", None)
    try:
        from otelmw.launch import start
    except (ImportError, SyntaxError) as error:
        if is_the_command:
            print(f"otelmw: {sys.executable} cannot import otelmw: {error}", file=sys.stderr)
            os._exit(78)
    else:
        start(or_exit=True)


def _load_the_hidden_one() -> None:
    """Import the `sitecustomize` that Python would have found without this one."""
    here = os.path.dirname(__file__)
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != here]
    own = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


try:
    _load_the_hidden_one()  # first, as it may be what makes otelmw importable, or sets a provider
finally:
    _instrument()
