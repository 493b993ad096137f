-- Each element of ARGV is a repeat count and a step, which is parsed once. Each repetition consumes
-- one of KEYS for each check and has its own reply, so a failed one does not affect the others.
--
-- A decision's reply is "+", the time, each check's ban, previous states and generation, and 1 if
-- admitted or else 0. A failure's is "-", the key, a newline and the error.

-- There is at least one reply, so its element is preallocated.
local replies, reply_count, key_index, server_time = { '' }, 0, 1
for index = 1, #ARGV do
  local step = ARGV[index]
  local repeat_count, action, overrides_time, time, key_count, offset = unpack('<Bc1BdI4', step)
  if time < 0 and not server_time then
    local clock = call('TIME')
    server_time = not clock.err and clock[1] * 1e6 + clock[2]
  end
  now, is_time_overridden = time < 0 and server_time or time, overrides_time == 1
  local reply_prefix, state_name, tail, ends_check, is_shadow, is_charged, ban, charge, a, b, c, d, e, f
  if action == 'd' or action == 'f' then
    reply_prefix = pack('<c1d', '+', now)
    state_name, tail, ends_check, is_shadow, is_charged, ban, charge, a, b, c, d, e, f = parse_quotas(step, offset)
  end
  for _ = 1, repeat_count do
    local succeeded, reply
    if now < 0 then
      succeeded, reply = true, '-\nNOTIME'
    elseif charge then
      succeeded, reply = pcall(evaluate_step, key_index, reply_prefix, true, action == 'f',
        state_name, tail, ends_check, is_shadow, is_charged, ban, charge, a, b, c, d, e, f)
    elseif action == 'm' then
      succeeded, reply = pcall(execute_sequence, step, offset, key_index)
      now = time < 0 and server_time or time
    else
      key = KEYS[key_index]
      succeeded, reply = pcall(load_slot_functions().adjust_record, action, step, offset)
    end
    if not succeeded then
      reply = '-' .. key .. '\n' .. (type(reply) == 'string' and reply:match('^!(.*)') or 'DAMAGED')
    end
    reply_count, key_index = reply_count + 1, key_index + key_count
    replies[reply_count] = reply
  end
end
return replies
