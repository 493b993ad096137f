"""A real nginx that keeps its files in a directory of its own."""

import grp
import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.servers import Server, find_program

# Run as root with no `user`, nginx looks for a default group that not every system has.
CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
user {user} {group};
events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    {http}
}}
"""


@contextmanager
def nginx(http: str, port: int) -> Iterator[None]:
    """Runs nginx with the directives of `http`, which listen on `port`."""
    user, group = pwd.getpwuid(os.getuid()).pw_name, grp.getgrgid(os.getgid()).gr_name
    with TemporaryDirectory() as directory:
        config = Path(directory, "nginx.conf")
        config.write_text(CONFIG.format(user=user, group=group, http=http))
        with Server([find_program("nginx"), "-e", "stderr", "-p", directory, "-c", config], port):
            yield
