-- Slot operations that most decisions do not need, built on first use: search, retention of other
-- rules' slots, refunds, resets and replayed bans.
local slot_functions
local function load_slot_functions()
  if slot_functions then
    return slot_functions
  end
  local functions = {}

  function functions.find_state(record, state_name)
    local offset, name, _, state = FIRST_SLOT_OFFSET
    while offset <= #record do
      name, _, state, offset = unpack('<Bc0dI4c0', record, offset)
      if name == state_name then
        return state
      end
    end
  end

  -- Returns the slots from `offset` on that have not expired and are not in the set `deleted`, and
  -- `pages` with the removed logs' pages deleted. It omits the slots that the caller replaces: those
  -- named in the list (`replaced_name`, `replaced_tail`), up to the node `replaced_end`.
  function functions.retain(record, offset, pages, replaced_name, replaced_tail, replaced_end, deleted)
    local slots = ''
    while offset <= #record do
      local name, needed_until, state, next_offset = unpack('<Bc0dI4c0', record, offset)
      local is_replaced, node = name == replaced_name, replaced_tail
      while not is_replaced and node ~= replaced_end do
        is_replaced, node = name == node[1], node[2]
      end
      if not is_replaced then
        if needed_until + 60e6 > now and not (deleted and deleted[name]) then
          slots = slots .. record:sub(offset, next_offset - 1)
        elseif name:sub(1, 1) == 'l' then
          pages = build_log_runs().delete_pages(name, state, #state / 20 - 1, pages)
        end
      end
      offset = next_offset
    end
    return slots, pages
  end

  -- Returns `pages` with `changes` added. Either may be nil.
  function functions.merge_pages(pages, changes)
    if pages and changes then
      for field, run in pairs(changes) do
        pages[field] = run
      end
    end
    return pages or changes
  end

  -- Raises an error if `new_count` more slots would exceed `validate::MAX_WINDOWS`.
  function functions.check_window_count(record, new_count)
    local offset, count, name, needed_until, _ = FIRST_SLOT_OFFSET, new_count
    while offset <= #record do
      name, needed_until, _, offset = unpack('<Bc0dI4c0', record, offset)
      if name ~= 'g' and needed_until + 60e6 > now then
        count = count + 1
      end
      if count > 64 then
        error('!WINDOWS', 0)
      end
    end
  end

  local function refund_record(step, offset, generation)
    local record, banned_until, kept_until = read_record()
    if (functions.find_state(record, 'g') or generation) ~= generation then
      return
    end
    local slots, needed_until, replaced, pages = '', 0
    while offset <= #step do
      local state_name, letter, parameters
      state_name, letter, parameters, offset = unpack('<Bc0c1Bc0', step, offset)
      local state = functions.find_state(record, state_name)
      if state then
        local refund = build_algorithm(letter, true)
        local new_state, state_needed_until, changed_pages =
          refund(state, state_name, unpack('<' .. ('d'):rep(#parameters / 8), parameters))
        if new_state then
          slots = slots .. pack('<Bc0dI4', #state_name, state_name, state_needed_until, #new_state) .. new_state
          needed_until = math.max(needed_until, state_needed_until)
          pages = functions.merge_pages(pages, changed_pages)
          replaced = { state_name, replaced }
        end
      end
    end
    if replaced then
      local other_slots
      other_slots, pages = functions.retain(record, FIRST_SLOT_OFFSET, pages, nil, replaced)
      write_record(false, banned_until, kept_until, needed_until, slots .. other_slots, pages)
    end
  end

  -- Returns the slot that holds `generation` for as long as any slot of the record is needed; '' if
  -- the record has none.
  local function build_generation_slot(generation)
    local record, offset, latest = read_record(), FIRST_SLOT_OFFSET, nil
    while offset <= #record do
      local _, needed_until, _, next_offset = unpack('<Bc0dI4c0', record, offset)
      latest, offset = math.max(latest or 0, needed_until), next_offset
    end
    return latest and pack('<Bc0dI4c0', 1, 'g', latest, #generation, generation) or ''
  end

  -- Deletes the whole hash, even a damaged one, and keeps only the generation under the same TTL.
  local function reset_key(generation)
    local is_valid, slot = pcall(build_generation_slot, generation)
    local ttl = check_reply(call('PTTL', key))
    check_reply(call('DEL', key))
    if is_valid and slot ~= '' and ttl > 0 then
      check_reply(call('HSET', key, 's', pack('<Bdd', VERSION, 0, 0) .. slot))
      check_reply(call('PEXPIRE', key, string.format('%.0f', ttl)))
    end
  end

  local function reset_states(step, offset, generation)
    local record, _, kept_until = read_record()
    local deleted = {}
    while offset <= #step do
      local state_name
      state_name, _, _, offset = unpack('<Bc0c1Bc0', step, offset)
      if functions.find_state(record, state_name) then
        deleted[state_name], deleted.g = true, true
      end
    end
    local slots, pages = functions.retain(record, FIRST_SLOT_OFFSET, nil, nil, nil, nil, deleted)
    if slots == '' then
      return reset_key(generation)
    end
    write_record(false, 0, kept_until, 0, deleted.g and slots .. build_generation_slot(generation) or slots, pages)
  end

  local function extend_ban(ban_end)
    local record, banned_until, kept_until = read_record()
    if ban_end > banned_until then
      write_record(record == '', ban_end, kept_until, 0, functions.retain(record, FIRST_SLOT_OFFSET))
    end
  end

  -- Applies to `key` a step that is not a decision. At `offset` it has one number, a ban's end or a
  -- generation, and then its quotas. A reset that lists no quota deletes all states.
  function functions.adjust_record(action, step, offset)
    local number = step:sub(offset, offset + 7)
    if action == 'r' then
      refund_record(step, offset + 8, number)
    elseif action == 'b' then
      extend_ban((unpack('<d', number)))
    elseif action == 'c' then
      check_reply(call('DEL', key))
    elseif offset + 8 > #step then
      reset_key(number)
    else
      reset_states(step, offset + 8, number)
    end
    return '+'
  end

  slot_functions = functions
  return functions
end

