-- Each (name, key) has one hash. Its field "s" is the record: a header (version, banned until,
-- kept until), then one slot (state name, needed until, state) for each algorithm and window.
-- After a reset, the slot "g" holds the key's generation for as long as a deleted charge could be
-- refunded.
--
-- The header and the first slot are unpacked together and packed together, which saves two calls.

local VERSION, FIRST_SLOT_OFFSET = 1, 18

-- Returns the record of `key` ('' if it has none), `banned_until` and `kept_until`; then, if it has
-- a slot, the first one's name, `needed_until` and state, and the offset after it.
local function read_record()
  local record = call('HGET', key, 's')
  -- An error reply is a table of length 0.
  if not record or #record == 0 and check_reply(record) then
    return '', 0, 0
  elseif record:byte() ~= VERSION then
    error('!VERSION', 0)
  elseif #record >= FIRST_SLOT_OFFSET then
    return record, unpack('<xddBc0dI4c0', record)
  end
  local banned_until, kept_until = unpack('<xdd', record)
  return record, banned_until, kept_until
end

-- Writes the record of `key` and its `pages`, and keeps the key until a minute after `needed_until`
-- and `banned_until`. The record holds the slot of `first_name`, if given, and then `slots`.
local function write_record(is_new, banned_until, kept_until, needed_until, slots, pages,
                            first_name, first_needed_until, first_state)
  local expires_at, ttl = (needed_until > banned_until and needed_until or banned_until) + 60e6, nil
  if not (expires_at < 2 ^ 53) then
    error('the expiry time is out of range, so the record is damaged')
  elseif is_time_overridden then
    -- A caller's `now` may advance at any rate.
    ttl = math.max(expires_at - now, 600e6)
  elseif expires_at > kept_until and expires_at > now then
    -- A margin of ten seconds lets most writes skip the TTL update.
    kept_until = expires_at + 10e6
    ttl = kept_until - now
  end
  local record
  if not first_name then
    record = pack('<Bdd', VERSION, banned_until, kept_until) .. slots
  elseif slots == '' and #first_state <= 40 then
    record = pack('<BddBc0dI4c0', VERSION, banned_until, kept_until,
      #first_name, first_name, first_needed_until, #first_state, first_state)
  else
    record = pack('<BddBc0dI4', VERSION, banned_until, kept_until,
      #first_name, first_name, first_needed_until, #first_state) .. first_state .. slots
  end
  -- HSET comes first because a server that is out of memory rejects only a script's first write.
  local reply = call('HSET', key, 's', record)
  if reply ~= 0 then
    check_reply(reply)
  end
  if ttl and (is_new or check_reply(call('PTTL', key)) < ttl / 1000) then
    -- "%d" is twice as fast, but limited to 32 bits on some servers.
    reply = call('PEXPIRE', key, string.format(ttl < 2e12 and '%d' or '%.0f', (ttl - ttl % 1000) / 1000 + 1))
    if reply ~= 1 and is_new then
      -- A script does not roll back, and no key may be left without a TTL.
      call('DEL', key)
    end
    check_reply(reply)
  end
  if pages then
    for field, run in pairs(pages) do
      check_reply(run == '' and call('HDEL', key, field) or call('HSET', key, field, run))
    end
  end
end

