-- Each algorithm mirrors the module of the same name in src/algorithm. Its builder returns one of
-- two functions, which both take a state, the state's name and the parameters from encode.rs:
--
-- A charge returns a report of the previous state for the client and, if the cost fits, the new
-- state and the time until which it is needed. A refund returns the last two, or nothing.

local function build_fixed_window(is_refund)
  -- The state: ends, used.
  if is_refund then
    return function(state, _, amount, charged_ends)
      local ends, used = unpack('<dd', state)
      if ends == charged_ends and now < ends then
        return pack('<dd', ends, math.max(used - amount, 0)), ends
      end
    end
  end

  return function(state, _, headroom, cost, window, known_from, first_end, second_end)
    local ends, used = 0, 0
    if state then
      ends, used = unpack('<dd', state)
    else
      state = '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0'
    end
    if now >= ends then
      used = 0
      if window > 0 then
        ends = now - now % window + window
      elseif now >= known_from and now < second_end then
        ends = now < first_end and first_end or second_end
      else
        -- Only the client knows the calendar, and its estimate of this server's time is wrong.
        error('!CLOCK ' .. string.format('%.0f', now), 0)
      end
    end
    if used > headroom then
      return state
    end
    used = used + cost
    return state, pack('<dd', ends, used < MAX_USED and used or MAX_USED), ends
  end
end
