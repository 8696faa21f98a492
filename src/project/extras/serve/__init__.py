"""The `serve` command: a page and an HTTP API for one checkpoint."""

import ipaddress
import socket
import threading

from ...cli import add_predictor_options, checkpoint_parser, predictor_for
from ...errors import InputError, import_extra, require

MAX_CONNECTIONS = 128  # each may hold an upload in memory


def serve(args: list[str]) -> None:
    """Serve a page to try a model on, and POST /predict."""
    parser = checkpoint_parser("serve", serve.__doc__)
    parser.add_argument("--host", default="127.0.0.1", help="0.0.0.0 lets other computers in, with no login")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free one")
    add_predictor_options(parser)
    options = parser.parse_args(args)
    uvicorn, *_ = [import_extra(name, "serve") for name in ("uvicorn", "fastapi", "python_multipart")]
    from .app import build_app  # these import the extra
    from .worker import Worker

    with listen(options.host, options.port) as listener:
        address, port = listener.getsockname()[:2]
        ip = ipaddress.ip_address(address)
        own_name = socket.gethostname() if ip.is_unspecified else f"[{address}]" if ip.version == 6 else address
        # A page of another site could reach a local server by pointing its own name at this computer.
        hosts = ["localhost", own_name, options.host] if ip.is_loopback else ["*"]
        worker = Worker(predictor_for(options))
        config = uvicorn.Config(build_app(worker, hosts), log_level="warning", limit_concurrency=MAX_CONNECTIONS)
        # The model keeps the main thread, where torch's thread pool and the allocator are fastest.
        http = threading.Thread(target=uvicorn.Server(config).run, args=[[listener]], daemon=True)
        http.start()
        if not ip.is_loopback:
            print("There is no login: anyone who can reach this port can use the model.")
        print(f"Serving on http://{own_name}:{port}  (Ctrl-C stops it)")
        while http.is_alive():
            worker.work()
    raise OSError("The HTTP server has stopped.")


def listen(host: str, port: int) -> socket.socket:
    require(0 <= port < 2**16, f"--port is from 0 to 65535, not {port}.")
    require(host, "--host is empty. Leave it out, or give an address.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Can't listen on {host}:{port}: {error.strerror}. Try another --port or --host.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # or each answer waits 40 ms for an ACK
    return listener
