"""A loopback server that runs scripts on Lua 5.4, as Dragonfly does, and stores in a real Redis."""

import socketserver
import threading
from contextlib import contextmanager

from lupa.lua54 import LuaRuntime
from redis import Redis

# Redis's `struct` library on top of `string.pack`. Like Redis's, it unpacks integers as floats.
STRUCT_LIBRARY = b"""
struct = {}
function struct.pack(format, ...)
  local values, parts = { ... }, {}
  for item in format:gmatch('%a%d*') do
    local value = values[#parts + 1]
    parts[#parts + 1] = item == 'c0' and value or string.pack('<' .. item, value)
  end
  return table.concat(parts)
end
function struct.unpack(format, data, offset)
  local values = {}
  for item in format:gmatch('%a%d*') do
    if item == 'x' then
      offset = (offset or 1) + 1
    else
      local value
      item = item == 'c0' and ('c%d'):format(table.remove(values)) or item
      value, offset = string.unpack('<' .. item, data, offset)
      values[#values + 1] = math.type(value) and value + 0.0 or value
    end
  end
  values[#values + 1] = offset
  return table.unpack(values)
end
"""


def run_script(client, source, keys, arguments):
    lua = LuaRuntime(encoding=None)
    lua.execute(STRUCT_LIBRARY)

    def call(*command):
        reply = client.execute_command(*command)
        return lua.table(*reply) if isinstance(reply, list) else False if reply is None else reply

    variables = lua.globals()
    variables.KEYS, variables.ARGV = lua.table(*keys), lua.table(*arguments)
    variables.redis = lua.table_from({b"call": call, b"pcall": call})
    replies = list(lua.execute(source).values())
    return b"*%d\r\n" % len(replies) + b"".join(b"$%d\r\n%b\r\n" % (len(r), r) for r in replies)


@contextmanager
def serve_lua54(redis_port):
    """Yields the URL of a server that keeps its data in the Redis at `redis_port`."""
    client = Redis("127.0.0.1", redis_port, protocol=2)
    client.response_callbacks.clear()

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            while header := self.rfile.readline():
                name, *arguments = [self.read_argument() for _ in range(int(header[1:]))]
                if name == b"EVAL":
                    source, key_count, *rest = arguments
                    keys, values = rest[: int(key_count)], rest[int(key_count) :]
                    self.wfile.write(run_script(client, source, keys, values))
                else:
                    self.wfile.write(b"-NOSCRIPT\r\n" if name == b"EVALSHA" else b"+OK\r\n")

        def read_argument(self):
            return self.rfile.read(int(self.rfile.readline()[1:]) + 2)[:-2]

    with client, socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"redis://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
