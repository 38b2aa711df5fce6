-- Shared by every script. The names in capitals come from keys.py. Payloads are never parsed here:
-- cjson would turn [] into {} and round large integers.

local EVENTS_KEPT = 100000

local position = 0
local function arg()
  position = position + 1
  return ARGV[position]
end

-- Tests move the clock by the first argument; in production it is 0.
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2] + arg()

local function int(number) return string.format('%.0f', number) end

local emitted = {}
local function reply(verdict, ...) return {verdict, emitted, ...} end

-- `detail` is the rest of a JSON object, such as ',"by":"ana"'.
local function emit(run, kind, detail)
  local event = '{"kind":"' .. kind .. '","attempt":' .. int(run.attempt) .. ',"at":' .. int(now) .. (detail or '') .. '}'
  if run.status then redis.pcall('RPUSH', HISTORY .. run.id, event) end -- a damaged history must not stop its run
  redis.call('XADD', EVENTS, 'MAXLEN', '~', EVENTS_KEPT, '*', 'run', run.id, 'agent', run.agent, 'event', event)
  emitted[#emitted + 1] = {run.id, run.agent, event}
end

local KNOWN = {queued = true, running = true, waiting = true, completed = true, cancelled = true, dead = true}

-- nil for a run that is missing or damaged: one bad record must not fail a batch.
local function load(id)
  local read = redis.pcall('HMGET', RUN .. id, 'status', 'agent', 'queue', 'attempt', 'token', 'receipt')
  if read.err or not (KNOWN[read[1]] and read[2] and read[3] and read[4] and tonumber(read[4])) then return nil end
  return {id = id, key = RUN .. id, status = read[1], agent = read[2], queue = read[3], attempt = tonumber(read[4]),
          token = read[5], receipt = read[6]}
end

local function number(run, field) return tonumber(redis.call('HGET', run.key, field) or 0) or 0 end

local function owns(run, token) return run and run.status == 'running' and run.token == token end

local function in_doubt(run) return redis.call('EXISTS', FENCES .. run.id) == 1 end

-- A call whose reply was lost is sent again with the same receipt, and must not act twice.
local function repeated(run, receipt) return run and run.receipt == receipt end

-- An operator's receipt has its own field, or a worker that took the run at once would overwrite it.
local function already_ordered(run, receipt) return redis.call('HGET', run.key, 'order_receipt') == receipt end

local function move(run, status, ...)
  redis.call('ZREM', STATUS .. run.status, run.id)
  redis.call('ZADD', STATUS .. status, int(now), run.id)
  redis.call('HSET', run.key, 'status', status, ...)
  run.status = status
end

local function messages(queue) return BROKER .. ':' .. queue .. '.msgs' end
local function unacked(worker, queue) return BROKER .. ':__acks__.' .. worker .. '.' .. queue end

-- A message's id is its run's id, a dot, and the time when it was sent.
local function time_sent(message) return tonumber(string.match(message, '%.(%d+)$') or 0) end

local function message_body(queue, message)
  return '{"queue_name":"' .. queue .. '","actor_name":"run","args":["' .. message .. '","' .. queue ..
    '"],"kwargs":{},"options":{},"message_id":"' .. message .. '","message_timestamp":' ..
    int(time_sent(message) / 1000) .. '}'
end

-- Writes what Dramatiq's own enqueue would, but in the same step as the change that made the run runnable.
local function send(run)
  local message = run.id .. '.' .. int(now)
  redis.call('HSET', messages(run.queue), message, message_body(run.queue, message))
  redis.call('ZADD', SENT .. run.queue, int(now), run.id)
  if redis.call('RPUSH', BROKER .. ':' .. run.queue, message) == 1 then
    redis.call('PUBLISH', BELL, 'queue ' .. run.queue)
  end
end

local function unsend(run)
  local sent_at = redis.call('ZSCORE', SENT .. run.queue, run.id)
  if sent_at then
    redis.call('HDEL', messages(run.queue), run.id .. '.' .. int(tonumber(sent_at)))
    redis.call('ZREM', SENT .. run.queue, run.id)
  end
end

local function schedule(run, due_at)
  redis.call('HSET', run.key, 'due_at', int(due_at))
  redis.call('ZADD', DUE, int(due_at), run.id)
  if redis.call('ZRANK', DUE, run.id) == 0 then redis.call('PUBLISH', BELL, 'due') end
end

local function unschedule(run)
  if redis.call('ZREM', DUE, run.id) == 1 then redis.call('HDEL', run.key, 'due_at') end
end

local function dispatch(run, delay)
  if delay > 0 then schedule(run, now + delay) else send(run) end
end

-- The record's `parked` names the services that the run waits for, one a line.
local function unpark(run)
  local services = run.status == 'waiting' and redis.call('HGET', run.key, 'parked')
  if not services then return end
  for service in string.gmatch(services, '[^\n]+') do redis.call('ZREM', PARKED .. service, run.id) end
  redis.call('HDEL', run.key, 'parked')
end

local function requeue(run, delay, ...)
  unpark(run)
  move(run, 'queued', ...)
  redis.call('SADD', BEGUN .. run.queue, run.id)
  dispatch(run, delay)
end

local function close_request(run, id)
  redis.call('HDEL', REQUESTS .. run.id, id)
  if redis.call('EXISTS', REQUESTS .. run.id) == 0 then redis.call('ZREM', INBOX, run.id) end
end

local function settle(run, status, ...)
  unpark(run)
  if redis.call('UNLINK', REQUESTS .. run.id) == 1 then redis.call('ZREM', INBOX, run.id) end
  move(run, status, 'finished_at', int(now), ...)
  redis.call('SREM', BEGUN .. run.queue, run.id)
end

local function end_lease(run)
  redis.call('ZREM', LEASES, run.id)
  if in_doubt(run) then redis.call('HSETNX', run.key, 'doubt_since', int(now)) end
end

-- Ten hex digits, and exact in a double. fakeredis has no redis.sha1hex.
local function short_digest(text)
  local sum = 0
  for at = 1, #text do sum = (sum * 4099 + string.byte(text, at)) % 1099511627689 end
  return string.format('%05x%05x', math.floor(sum / 1048576), sum % 1048576)
end

-- Dead letters are grouped as they die, so that no summary has to read them. Messages may differ without end, so
-- past a limit the rest of a kind share one group.
local function list_as_dead(run, reason, cause, pattern)
  local GROUPS_OF_A_KIND = 50
  local kind = run.agent .. '\n' .. reason .. '\n' .. cause
  local group, mixed = short_digest(pattern .. kind), '0'
  local new = redis.call('HEXISTS', GROUPS, group) == 0
  if new and tonumber(redis.call('HGET', KINDS, kind) or 0) >= GROUPS_OF_A_KIND then
    group, mixed = short_digest(kind), '1'
  end
  if redis.call('HSETNX', GROUPS, group, mixed .. kind) == 1 then redis.call('HINCRBY', KINDS, kind, 1) end
  redis.call('HSET', run.key, 'reason', reason, 'group', group)
  redis.call('ZADD', GROUP .. group, int(now), run.id)
  redis.call('ZADD', DEAD_LETTERS, int(now), run.id)
end

local function unlist_as_dead(id)
  if redis.call('ZREM', DEAD_LETTERS, id) == 0 then return end
  local known = redis.pcall('HGET', RUN .. id, 'group') -- a damaged record cannot say
  for _, group in ipairs(type(known) == 'string' and {known} or redis.call('HKEYS', GROUPS)) do
    if redis.call('ZREM', GROUP .. group, id) == 1 and redis.call('EXISTS', GROUP .. group) == 0 then
      local kind = string.sub(redis.call('HGET', GROUPS, group), 2)
      redis.call('HDEL', GROUPS, group)
      if redis.call('HINCRBY', KINDS, kind, -1) == 0 then redis.call('HDEL', KINDS, kind) end
    end
  end
  redis.pcall('HDEL', RUN .. id, 'reason', 'group')
end

-- Why an order for a dead letter is not carried out, if it is not. It holds only for the death that its giver saw:
-- a run that another operator redrove, and that died again, is a new case.
local function excuse(run, died_at, spare_doubt)
  if not run then return 'missing' end
  local dead_since = redis.call('ZSCORE', DEAD_LETTERS, run.id)
  if not dead_since then return run.status end
  if died_at ~= '' and tonumber(died_at) ~= tonumber(dead_since) then return 'died_again' end
  if spare_doubt and in_doubt(run) then return 'in_doubt' end
end

-- Gives a dead run fresh budgets.
local function revive(run, delay)
  unlist_as_dead(run.id)
  redis.call('HDEL', run.key, 'finished_at', 'failures', 'crashes')
  requeue(run, delay)
end

-- Reads a count and that many changes from the arguments. An event is stored only with a field that is new.
local function apply_changes(run)
  for _ = 1, tonumber(arg()) do
    local kind, field, entry, event, detail = arg(), arg(), arg(), arg(), arg()
    if kind == 'drop' then
      redis.call('HDEL', JOURNAL .. run.id, field)
    else
      local new = redis.call('HSET', JOURNAL .. run.id, field, entry) == 1
      if kind == 'answer' then close_request(run, field) end
      if kind ~= 'note' then redis.call('HDEL', run.key, 'crashes') end
      if new and kind == 'fallback' then redis.call('HINCRBY', run.key, 'degraded', 1) end
      if new and event ~= '' then emit(run, event, detail) end
    end
  end
end

local function fence_stands(run, step_key, token)
  local fence = run and redis.call('HGET', FENCES .. run.id, step_key)
  return fence and string.sub(fence, 1, #token + 1) == token .. ' '
end

-- An empty entry says that the write did not apply.
local function lower_fence(run, step_key, entry)
  redis.call('HDEL', FENCES .. run.id, step_key)
  if entry ~= '' then
    redis.call('HSET', JOURNAL .. run.id, step_key, entry)
    redis.call('HDEL', run.key, 'crashes')
  end
  if run.status == 'cancelled' and not in_doubt(run) then
    unlist_as_dead(run.id)
    redis.call('ZADD', STATUS .. 'cancelled', int(now), run.id)
  end
end

local function unlist(id)
  for status in pairs(KNOWN) do redis.call('ZREM', STATUS .. status, id) end
  for _, index in ipairs({RUNS, INBOX, DUE, LEASES}) do redis.call('ZREM', index, id) end
  unlist_as_dead(id)
end

local function erase(id)
  local enqueue_key = redis.pcall('HGET', RUN .. id, 'key_digest')
  if type(enqueue_key) == 'string' then redis.call('UNLINK', ENQUEUE_KEY .. enqueue_key) end
  unlist(id)
  redis.call('UNLINK', RUN .. id, JOURNAL .. id, FENCES .. id, REQUESTS .. id, HISTORY .. id)
end

-- For a run that an index names and `load` cannot read.
local function set_aside(id)
  if not redis.call('ZSCORE', RUNS, id) then return unlist(id) end
  if redis.call('EXISTS', RUN .. id) == 1 then redis.call('RENAME', RUN .. id, CORRUPT .. id) end
  for _, queue in ipairs(redis.call('SMEMBERS', QUEUES)) do
    redis.call('ZREM', SENT .. queue, id)
    redis.call('SREM', BEGUN .. queue, id)
  end
  unlist(id)
  emit({id = id, agent = '', attempt = 0}, 'record_set_aside', ',"kept_at":"' .. CORRUPT .. id .. '"')
end
