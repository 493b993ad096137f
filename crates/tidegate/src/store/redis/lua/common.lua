-- The files of this directory are concatenated into one script, in the order given in mod.rs.
--
-- It runs on Lua 5.1 (Redis, Valkey) and 5.4 (Dragonfly). Numbers are packed doubles,
-- since Lua's own formatting keeps only 14 digits.
--
-- The top level runs at every invocation, so each closure and captured local there has a cost,
-- and rarely used functions are built on demand.
-- Creating a string costs by the byte, and twice as much through `pack` as through `..`.

local pack, unpack, call = struct.pack, struct.unpack, redis.pcall

local MAX_USED, WRAP = 1e15, 2 ^ 52

-- The Redis key being accessed, the step's time, and whether a caller supplied that time.
local key, now, is_time_overridden

-- Raises an error reply. The leading "!" distinguishes it from errors caused by a damaged value.
local function check_reply(reply)
  if type(reply) == 'table' and reply.err then
    error('!' .. reply.err, 0)
  end
  return reply
end

