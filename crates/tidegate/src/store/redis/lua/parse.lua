-- Returns the charge or refund function of the algorithm whose state names start with `letter`.
local function build_algorithm(letter, is_refund)
  local build = letter == 'l' and build_sliding_log
    or letter == 's' and build_sliding_counter
    or (letter == 't' or letter == 'q') and build_bucket
    or build_fixed_window
  return build(is_refund)
end

-- Parses the quotas of all checks, from `offset` on, into a linked list. The head's fields are the
-- return values, so one quota needs no table; `tail` is a table of the next quota's, or false.
local function parse_quotas(step, offset)
  local is_shadow, is_charged, ban, ends_check, state_name, letter, a, b, c, d, e, f, next_offset =
    unpack('<BBdBBc0c1xdddddd', step, offset)
  local tail = next_offset <= #step and { parse_quotas(step, next_offset) }
  return state_name, tail, ends_check == 1, is_shadow == 1, is_charged == 1, ban,
    build_algorithm(letter), a, b, c, d, e, f
end

