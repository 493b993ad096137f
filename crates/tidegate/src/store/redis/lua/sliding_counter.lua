local function build_sliding_counter(is_refund)
  -- The state: start, previous, current.
  if is_refund then
    return function(state, _, amount, charged_start, window)
      local start, previous, current = unpack('<ddd', state)
      if start == charged_start and now < start + window then
        return pack('<ddd', start, previous, math.max(current - amount, 0)), start + 2 * window
      end
    end
  end

  -- The exact rounding error of a * b (Dekker's product).
  local function compute_rounding_error(a, b)
    local a_split, b_split = a * 134217729, b * 134217729
    local a_high, b_high = a_split - (a_split - a), b_split - (b_split - b)
    local a_low, b_low = a - a_high, b - b_high
    return a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low
  end

  return function(state, _, headroom, cost, window, _, _, is_replayed)
    state = state or pack('<ddd', 0, 0, 0)
    local start, previous, current = unpack('<ddd', state)
    if is_replayed == 1 and now < start then
      -- A later window has begun, so the charge belongs to the previous one or has expired.
      previous = now < start - window and previous or math.min(previous + cost, MAX_USED)
      return state, pack('<ddd', start, previous, current), start + 2 * window
    elseif now - start >= 2 * window then
      start, previous, current = now - now % window, 0, 0
    elseif now - start >= window then
      start, previous, current = start + window, current, 0
    end
    local overlap = now > start and window - (now - start) or window
    local excess = previous * overlap - (headroom - current) * window
    if excess == 0 then
      excess = compute_rounding_error(previous, overlap) - compute_rounding_error(headroom - current, window)
    end
    if excess > 0 then
      return state
    end
    current = current + cost
    current = current < MAX_USED and current or MAX_USED
    return state, pack('<ddd', start, previous, current), start + 2 * window
  end
end
