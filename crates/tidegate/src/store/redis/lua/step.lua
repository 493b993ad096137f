-- Checks, then charges or bans: the counterpart of evaluate.rs. It evaluates one check on
-- KEYS[key_index] and recurses for the next, so pending writes stay in locals until every key has
-- been read. `reply` and `is_admitted` accumulate over the previous checks. The parameters from
-- `state_name` on are a list from `parse_quotas`.
--
-- Returns the complete reply, and whether the call is admitted.
local function evaluate_step(key_index, reply, is_admitted, ignores_ban,
                             state_name, tail, ends_check, is_shadow, is_charged, ban, charge, a, b, c, d, e, f)
  key = KEYS[key_index]
  local record, banned_until, kept_until, slot_name, _, slot_state, slot_end = read_record()
  local is_banned = now < banned_until and not ignores_ban
  local is_allowed, offset, first_name, first_tail = not is_banned, FIRST_SLOT_OFFSET, state_name, tail
  local slots, needed_until, new_slot_count, reports, pages, first_needed_until, first_state = '', 0, 0
  while true do
    local state
    -- Slots are usually in the order of the quotas, so each is unpacked only once.
    if slot_name == state_name then
      state, offset = slot_state, slot_end
      if not ends_check and offset <= #record then
        slot_name, _, slot_state, slot_end = unpack('<Bc0dI4c0', record, offset)
      end
    elseif slot_name then
      state = load_slot_functions().find_state(record, state_name)
      new_slot_count = state and new_slot_count or new_slot_count + 1
    end
    local report, new_state, state_needed_until, changed_pages = charge(state, state_name, a, b, c, d, e, f)
    reports = reports and reports .. report or report
    if not new_state then
      is_allowed = false
    elseif is_allowed and not first_state then
      first_state, first_needed_until, needed_until, pages =
        new_state, state_needed_until, state_needed_until, changed_pages
    elseif is_allowed then
      slots = slots .. pack('<Bc0dI4', #state_name, state_name, state_needed_until, #new_state) .. new_state
      needed_until = state_needed_until > needed_until and state_needed_until or needed_until
      pages = changed_pages and load_slot_functions().merge_pages(pages, changed_pages) or pages
    end
    if ends_check then
      break
    end
    state_name, tail, ends_check, _, _, _, charge, a, b, c, d, e, f = (table.unpack or _G.unpack)(tail)
  end

  if new_slot_count > 0 and is_allowed and is_charged and not ignores_ban then
    load_slot_functions().check_window_count(record, new_slot_count)
  end
  is_admitted = is_admitted and (is_allowed or is_shadow)
  local packed_zero, packed_one = '\0\0\0\0\0\0\0\0', '\0\0\0\0\0\0\240\63'
  local packed_ban = banned_until == 0 and packed_zero or pack('<d', banned_until)
  local generation = offset <= #record and load_slot_functions().find_state(record, 'g') or packed_zero
  if tail then
    reply, is_admitted =
      evaluate_step(key_index + 1, reply .. packed_ban .. reports .. generation, is_admitted, ignores_ban,
        (table.unpack or _G.unpack)(tail))
    key = KEYS[key_index]
  else
    reply = reply .. packed_ban .. reports .. generation .. (is_admitted and packed_one or packed_zero)
  end

  if is_allowed and is_admitted and is_charged then
    if offset <= #record then
      local other_slots
      other_slots, pages = load_slot_functions().retain(record, offset, pages, first_name, first_tail, tail)
      slots = slots .. other_slots
    end
    write_record(record == '', banned_until, kept_until, needed_until, slots, pages,
      first_name, first_needed_until, first_state)
  elseif not is_allowed and not is_banned and ban > 0 then
    write_record(record == '', now + ban, kept_until, 0, load_slot_functions().retain(record, FIRST_SLOT_OFFSET))
  end
  return reply, is_admitted
end

