-- A level is too large for a double, so it is a pair: its drain time in whole microseconds, and a
-- remainder below `count`, which is the amount drained in one microsecond.
local function build_bucket(is_refund)
  -- The state: at, whole, remainder, refunded, refunds matter until.
  local function drain_level(whole, remainder, duration)
    if duration > whole then
      return 0, 0
    end
    return duration > 0 and whole - duration or whole, remainder
  end

  local function compute_needed_until(at, whole, remainder, matter_until)
    local drained_at = at + (remainder > 0 and whole + 1 or whole)
    return drained_at > matter_until and drained_at or matter_until
  end

  if not is_refund then
    return function(state, _, headroom, headroom_remainder, cost, cost_remainder, count, max_drain)
      state = state or pack('<ddddd', 0, 0, 0, 0, 0)
      local at, whole, remainder, refunded, matter_until = unpack('<ddddd', state)
      whole, remainder = drain_level(whole, remainder, now - at)
      if whole > headroom or (whole == headroom and remainder > headroom_remainder) then
        return state
      end
      at, whole, remainder = now > at and now or at, whole + cost, remainder + cost_remainder
      if remainder >= count then
        whole, remainder = whole + 1, remainder - count
      end
      if whole >= max_drain then
        whole, remainder = max_drain, 0
      end
      local charged = pack('<ddddd', at, whole, remainder, refunded, matter_until)
      return state, charged, compute_needed_until(at, whole, remainder, matter_until)
    end
  end

  local function exceeds(whole, remainder, other_whole, other_remainder)
    return whole > other_whole or (whole == other_whole and remainder > other_remainder)
  end

  return function(state, _, amount, amount_remainder, charged, charged_remainder, count, is_queue,
                  charged_at, held, held_remainder, refunded_at_charge)
    local at, whole, remainder, refunded, matter_until = unpack('<ddddd', state)
    matter_until = compute_needed_until(at, whole, remainder, matter_until)
    local time = math.max(at, now)
    whole, remainder = drain_level(whole, remainder, time - at)
    held, held_remainder = drain_level(held, held_remainder, time - charged_at)
    if is_queue == 0 then
      held, held_remainder = drain_level(held, held_remainder, (refunded - refunded_at_charge) % WRAP)
      local own, own_remainder = drain_level(charged, charged_remainder, time - charged_at)
      if exceeds(own, own_remainder, held, held_remainder) then
        held, held_remainder = own, own_remainder
      end
    elseif whole ~= held or remainder ~= held_remainder then
      return
    end
    if exceeds(amount, amount_remainder, held, held_remainder) then
      amount, amount_remainder = held, held_remainder
    end
    if exceeds(amount, amount_remainder, whole, remainder) then
      amount, amount_remainder = whole, remainder
    end
    if amount == 0 and amount_remainder == 0 then
      return
    end
    whole, remainder = whole - amount, remainder - amount_remainder
    if remainder < 0 then
      whole, remainder = whole - 1, remainder + count
    end
    refunded = (refunded + (amount_remainder > 0 and amount + 1 or amount)) % WRAP
    return pack('<ddddd', time, whole, remainder, refunded, matter_until), matter_until
  end
end
