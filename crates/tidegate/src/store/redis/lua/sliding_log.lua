-- The state is a top run. Both functions also return the pages to write. The client is sent
-- whether it gets all live entries, how many it gets, and the time and total of each.
local function build_sliding_log(is_refund)
  local runs

  local function can_merge(earlier, later, width)
    return earlier == later or (later - earlier < width and later - earlier <= later % width)
  end

  if is_refund then
    runs = build_log_runs()
    return function(run, state_name, amount, charged_at, window, width)
      local cut, newest_at = unpack('<d', run), unpack('<d', run, #run - 19)
      local at, with, without, index, inner = runs.find_entry(state_name, run, math.max(cut, charged_at - 1), 0)
      if at and can_merge(charged_at, at, width) and charged_at + window > math.max(now, newest_at) then
        local held = with - without
        local rest, pages = runs.refund_entry(state_name, run, index, inner, math.min(amount, held), amount >= held)
        return rest, newest_at + window, pages
      end
    end
  end

  return function(run, state_name, headroom, cost, window, width, limit, is_replayed)
    run = run or pack('<ddI4', -1, 0, 0)
    local count = #run / 20 - 1
    local cut, base, last_page, first_at, first_total, first_page =
      unpack(count > 0 and '<ddI4ddI4' or '<ddI4', run)
    local newest_at, total = first_at, first_total
    if count ~= 1 then
      newest_at, total = unpack('<dd', run, #run - 19)
    end
    if is_replayed == 1 and count > 0 and now < newest_at then
      -- Later charges are already logged, so this one is inserted at its own time.
      local pages
      if now > cut then
        runs = runs or build_log_runs()
        local next_at, _, _, index, inner = runs.find_entry(state_name, run, now - 1, 0)
        cost = math.min(cost, MAX_USED - (total - base) % WRAP)
        run, pages = runs.insert_entry(state_name, run, index, inner, now, cost, can_merge(now, next_at, width))
      end
      return '', run, newest_at + window, pages
    end
    local horizon = now - window > cut and now - window or cut

    if count == 0 or newest_at <= horizon then
      local report, pages = pack('<dd', 1, 0), nil
      if headroom < 0 then
        return report
      elseif count > 0 and first_page > 0 then
        pages = build_log_runs().delete_pages(state_name, run, count)
      end
      return report, pack('<ddI4ddI4', now - window, 0, last_page, now, cost, 0), now + window, pages
    end

    local first, expired, logged = 1, 0, (total - base) % WRAP
    if first_page == 0 and first_at > horizon then
      first_total = (first_total - base) % WRAP
    else
      runs = runs or build_log_runs()
      first_at, first_total, expired, first = runs.find_entry(state_name, run, horizon, 0)
    end
    local used, report = logged - expired, nil
    if used > headroom and cost > 1 and count <= 64 then
      -- Costs vary here, and with all entries the client can tell any cost's wait by itself.
      local entries = {}
      runs = runs or build_log_runs()
      if runs.list_entries(state_name, run, horizon, base + expired, entries) then
        return pack('<ddc0', 1, #entries, table.concat(entries))
      end
    end
    if used + cost < limit then
      -- The oldest entry tells when more quota returns.
      report = pack('<dddddd', 0, 2, first_at, first_total - expired, newest_at, used)
    else
      -- Only these entries can decide a wait: after them this cost fits, or a cost of 1.
      runs = runs or build_log_runs()
      local fit_at, fit_total = runs.find_entry(state_name, run, horizon, logged - math.max(headroom, 0))
      local next_at, next_total = runs.find_entry(state_name, run, horizon, logged - math.max(limit - 1, 0))
      report = pack('<dddddddddd', 0, 4, first_at, first_total - expired, fit_at, fit_total - expired,
        next_at, next_total - expired, newest_at, used)
    end
    if used > headroom then
      return report
    end

    local at, pages = newest_at > now and newest_at or now, nil
    if first > 1 then
      pages, base = runs.delete_pages(state_name, run, first - 1), unpack('<d', run, first * 20 - 11)
    end
    local last = can_merge(newest_at, at, width) and count - 1 or count
    cut = at - window > cut and at - window or cut
    total = (total + (used + cost < MAX_USED and cost or MAX_USED - used)) % WRAP
    local kept = last - first + 1
    local items = kept == 0 and '' or run:sub(first * 20 + 1, last * 20 + 20)
    if kept < 6 then
      run = pack('<ddI4c0ddI4', cut, base, last_page, items, at, total, 0)
    else
      run = pack('<ddI4', cut, base, last_page) .. items .. pack('<ddI4', at, total, 0)
    end
    -- A page grows with the number of pages, so both stay near the square root of the entries.
    if last == count and kept >= 16 then
      local sealed = math.min(kept - 15, math.floor(kept / 2) + 1)
      if unpack('<I4', run, sealed * 20 + 17) == 0 then
        runs = runs or build_log_runs()
        run, pages = runs.seal_page(state_name, run, sealed, pages)
      end
    end
    return report, run, at + window, pages
  end
end
