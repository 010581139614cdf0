"""`python ray_agent.py PORT_FILE AGENT ARGS...` keeps the port of Ray's runtime_env agent until the agent is needed.

A raylet waits for that agent, which costs as much as the rest of its node, and most clusters never ask it for anything.
"""

import runpy
import select
import socket
import sys
from pathlib import Path


def _become_agent(listener: socket.socket) -> None:
    sys.path.insert(0, str(Path(sys.argv[0]).with_name("thirdparty_files")))
    from aiohttp import web

    run_app = web.run_app

    def run_on_listener(app: web.Application, sock: socket.socket, **options: object) -> None:
        sock.close()
        run_app(app, sock=listener, **options)  # type: ignore[arg-type]

    web.run_app = run_on_listener  # type: ignore[assignment]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    port_file, sys.argv = Path(sys.argv[1]), sys.argv[2:]
    address = dict(word.partition("=")[::2] for word in sys.argv)["--node-ip-address"]
    listener = socket.create_server((address, 0))
    (draft := port_file.with_suffix(".new")).write_text(str(listener.getsockname()[1]))
    draft.replace(port_file)
    # The input closes when the raylet dies, and it is the agent that tells Ray's drivers why.
    select.select([listener, sys.stdin], [], [])
    _become_agent(listener)
