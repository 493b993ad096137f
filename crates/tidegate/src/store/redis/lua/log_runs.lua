-- A log is a run of items, oldest first, each with a time, a running total and a page or 0. The
-- older ones stand for pages: runs of their own, in fields of their own, whose totals start from
-- 0. So a step touches the top run and a few pages, however long the log is.
--
-- Every run starts with an item 0, which holds the total before item 1. In the top run it also
-- holds the time up to which entries are dropped, and the number of the last page made.
local function build_log_runs()
  local runs = {}

  local function read_item(run, index)
    return unpack('<ddI4', run, index * 20 + 1)
  end

  local function read_total(run, index)
    return (unpack('<d', run, index * 20 + 9))
  end

  local function slice_items(run, first, last)
    return run:sub(first * 20 + 1, last and last * 20 + 20)
  end

  local function shift_totals(items, amount)
    local moved = {}
    for index = 1, #items / 20 do
      local at, total, page = unpack('<ddI4', items, index * 20 - 19)
      moved[index] = pack('<ddI4', at, (total + amount) % WRAP, page)
    end
    return table.concat(moved)
  end

  -- Lua 5.4 would concatenate a `page` that is a float as "1.0".
  local function format_field(state_name, page)
    return string.format('%s#%d', state_name, page)
  end

  local function read_page(state_name, page)
    return assert(check_reply(call('HGET', key, format_field(state_name, page))))
  end

  -- The first entry later than `after` by which a cost of `min_total` is reached: its time, the cost
  -- with and without it, its item's index and, if that is a page, its index in there.
  function runs.find_entry(state_name, run, after, min_total)
    local base, count = read_total(run, 0), #run / 20 - 1
    local low, high, step = 1, count + 1, 1
    -- The total of the item before `low`, and the item at `high`.
    local before, at, total, page = 0
    while low < high do
      -- Exponential search: the entry is usually near the start.
      local half = (high - low - (high - low) % 2) / 2
      local probe = low + (step <= half and step - 1 or half)
      local probe_at, probe_total, probe_page = unpack('<ddI4', run, probe * 20 + 1)
      probe_total = (probe_total - base) % WRAP
      if probe_at > after and probe_total >= min_total then
        high, at, total, page = probe, probe_at, probe_total, probe_page
      else
        low, step, before = probe + 1, step * 2, probe_total
      end
    end
    if low > count then
      return
    elseif page == 0 then
      return at, total, before, low
    end
    local inner_at, with, without, inner = runs.find_entry(nil, read_page(state_name, page), after, min_total - before)
    return inner_at, before + with, before + without, low, inner
  end

  -- Adds to `entries` each entry later than `after`, with its total counted from `base`. Returns
  -- whether there were at most 128 in all, which a plain rule's log never exceeds.
  function runs.list_entries(state_name, run, after, base, entries)
    for index = 1, #run / 20 - 1 do
      local at, total, page = read_item(run, index)
      if at > after and page == 0 then
        entries[#entries + 1] = pack('<dd', at, (total - base) % WRAP)
      elseif at > after then
        runs.list_entries(nil, read_page(state_name, page), after, base - read_total(run, index - 1), entries)
      end
      if #entries > 128 then
        return false
      end
    end
    return true
  end

  -- Deletes the pages among the items up to `last`. They are the oldest, so a plain one ends them.
  function runs.delete_pages(state_name, run, last, pages)
    for index = 1, last do
      local _, _, page = read_item(run, index)
      if page == 0 then
        break
      end
      pages = pages or {}
      pages[format_field(state_name, page)] = ''
    end
    return pages
  end

  -- Turns the plain items around `first`, but for the newest, into a page.
  function runs.seal_page(state_name, run, first, pages)
    while first > 1 and select(3, read_item(run, first - 1)) == 0 do
      first = first - 1
    end
    local cut, base, page = read_item(run, 0)
    local last = #run / 20 - 2
    local at, total = read_item(run, last)
    pages, page = pages or {}, page % 2 ^ 30 + 1
    pages[format_field(state_name, page)] = shift_totals(slice_items(run, first - 1, last), -read_total(run, first - 1))
    local older, newest = slice_items(run, 1, first - 1), slice_items(run, last + 1)
    return pack('<ddI4', cut, base, page) .. older .. pack('<ddI4', at, total, page) .. newest, pages
  end

  -- Adds `cost` at the time `at` before a located entry, or to that entry if it `merges`.
  function runs.insert_entry(state_name, run, index, inner, at, cost, merges)
    if not inner then
      local entry = merges and '' or pack('<ddI4', at, read_total(run, index - 1), 0)
      return slice_items(run, 0, index - 1) .. shift_totals(entry .. slice_items(run, index), cost)
    end
    local _, _, page = read_item(run, index)
    local entries = runs.insert_entry(nil, read_page(state_name, page), inner, nil, at, cost, merges)
    return runs.insert_entry(nil, run, index, nil, at, cost, true), { [format_field(state_name, page)] = entries }
  end

  -- Takes `amount` from a located entry, and removes the entry if that `empties` it.
  function runs.refund_entry(state_name, run, index, inner, amount, empties)
    local pages, kept = {}, empties and '' or slice_items(run, index, index)
    local _, total, page = read_item(run, index)
    if inner then
      local entries = read_page(state_name, page)
      entries = slice_items(entries, 0, inner - 1) .. shift_totals(slice_items(entries, empties and inner + 1 or inner), -amount)
      local count = #entries / 20 - 1
      pages[format_field(state_name, page)] = count > 0 and entries or ''
      kept = count > 0 and pack('<ddI4', read_item(entries, count), total, page) or ''
    end
    run = slice_items(run, 0, index - 1) .. shift_totals(kept .. slice_items(run, index + 1), -amount)

    -- The newest entry stays out of the pages, where the next hit can merge with it.
    local count = #run / 20 - 1
    page = count > 0 and select(3, read_item(run, count)) or 0
    if page > 0 then
      run = slice_items(run, 0, count - 1) .. shift_totals(slice_items(read_page(state_name, page), 1), read_total(run, count - 1))
      pages[format_field(state_name, page)] = ''
    end
    return run, pages
  end

  return runs
end
