"""Run a function of scenarios.py for each line of JSON that comes in, and answer with a line of JSON."""

import json
import os
import sys
import traceback


def main():
    # Whatever the library prints goes to stderr, leaving stdout to the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    import scenarios

    for request in sys.stdin:
        name, args, kwargs = json.loads(request)
        try:
            reply = {"result": getattr(scenarios, name)(*args, **kwargs)}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}\n{traceback.format_exc()}"}
        print(json.dumps(reply, default=lambda array: array.tolist()), file=replies, flush=True)


if __name__ == "__main__":
    main()
