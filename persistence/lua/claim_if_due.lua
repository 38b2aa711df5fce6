local id, token, lease, worker, queue, message = arg(), arg(), tonumber(arg()), arg(), arg(), arg()
local suspect_at, alone = tonumber(arg()), arg()
local run = load(id)

-- The message is acked here: from now on either the lease answers for the run, or the message was a duplicate.
if message ~= '' then
  redis.call('SREM', unacked(worker, queue), message)
  redis.call('HDEL', messages(queue), message)
end

if not run then
  set_aside(id)
  return reply('missing')
end
local read = redis.call('HMGET', run.key, 'due_at', 'resuming', 'input', 'crashes', 'doubt_since', 'accepted_at')

if not owns(run, token) then
  if run.status ~= 'queued' or (tonumber(read[1] or 0) or 0) > now then return reply('refused') end
  -- It stays as it is, so the sweep offers it again until a process of its own has claimed it.
  if suspect_at > 0 and (tonumber(read[4] or 0) or 0) >= suspect_at then
    return reply(redis.call('HGET', run.key, 'unwitnessed') == '1' and 'host_suspect' or 'suspect')
  end

  if alone == '1' then redis.call('HSET', run.key, 'alone', token) end
  if read[1] then unschedule(run) end
  -- A run that was handed back, or waited, goes on with the attempt that it had.
  if read[2] then redis.call('HDEL', run.key, 'resuming') else run.attempt = run.attempt + 1 end
  move(run, 'running', 'attempt', int(run.attempt), 'token', token, 'worker', worker, 'started_at', int(now))
  redis.call('ZREM', SENT .. run.queue, id)
  redis.call('SADD', BEGUN .. run.queue, id)
  redis.call('ZADD', LEASES, int(now + lease), id)
  emit(run, 'run_started', ',"worker":"' .. worker .. '"')
end

return reply('ok', run.agent, run.attempt, read[3] or '', now, redis.call('EXISTS', JOURNAL .. id, FENCES .. id),
  tonumber(read[4] or 0) or 0, tonumber(read[5] or 0) or 0, tonumber(read[6] or 0) or 0)
