-- Executes the items from `offset` on in `sequence`, on the keys from KEYS[first_key_index] on, and
-- returns the last reply. An item is a kind, a key's offset and a payload:
--
-- "b": a batch from a client's backlog: an id, then steps. The field "b" holds the ids of the key's
--      latest batches, so a batch whose reply was lost can be sent again and is applied once.
-- "s": a step.
-- "o": an optional step, whose failure must not hide that the previous items were executed.
local function execute_sequence(sequence, offset, first_key_index)
  local MAX_BATCH_IDS, sequence_time = 256, now

  local function execute_step(step, key_index)
    local action, overrides_time, time, _, step_offset = unpack('<c1BdI4', step)
    key, now, is_time_overridden = KEYS[key_index], time < 0 and sequence_time or time, overrides_time == 1
    if action == 'd' or action == 'f' then
      return (evaluate_step(key_index, pack('<c1d', '+', now), true, action == 'f', parse_quotas(step, step_offset)))
    end
    return load_slot_functions().adjust_record(action, step, step_offset)
  end

  local function apply_batch(batch, key_index)
    key = KEYS[key_index]
    local id, applied_ids, step_offset, step = batch:sub(1, 8), check_reply(call('HGET', key, 'b')) or '', 9
    if applied_ids:find(id, 1, true) then
      return
    end
    while step_offset <= #batch do
      step, step_offset = unpack('<I4c0', batch, step_offset)
      execute_step(step, key_index)
    end
    -- Without a record the key has no TTL, and the batch has changed nothing.
    if call('HGET', key, 's') then
      check_reply(call('HSET', key, 'b', id .. applied_ids:sub(1, 8 * (MAX_BATCH_IDS - 1))))
    end
  end

  local reply = '+'
  while offset <= #sequence do
    local kind, key_offset, payload
    kind, key_offset, payload, offset = unpack('<c1I4I4c0', sequence, offset)
    if kind == 'b' then
      apply_batch(payload, first_key_index + key_offset)
    elseif kind == 's' then
      reply = execute_step(payload, first_key_index + key_offset)
    else
      local succeeded, optional_reply = pcall(execute_step, payload, first_key_index + key_offset)
      reply = succeeded and optional_reply or '+'
    end
  end
  return reply
end

