"""This script runs inside the sandbox, where it runs one piece of a model's code as a script of its own."""

import linecache
import sys
import traceback
import types
from collections.abc import Callable


def main(receive: Callable[[], bytes | None], send: Callable[[bytes], None]) -> None:
    code = (receive() or b"").decode()
    linecache.cache["code.py"] = (len(code), None, code.splitlines(True), "code.py")
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.path.insert(0, "")  # A model may import the files that it wrote earlier.
    try:
        exec(compile(code, "code.py", "exec", dont_inherit=True), vars(module))
    except SystemExit:
        pass
    except Exception as error:
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
    send(b"")
    receive()
