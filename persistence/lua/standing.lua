local run, token = load(arg()), arg()
if not owns(run, token) then return reply('not_owner') end

local read = redis.call('HMGET', run.key, 'alone', 'failure', 'traceback')
return reply('ok', run.agent, run.attempt, now, number(run, 'failures'), number(run, 'crashes'),
  read[1] == token and 1 or 0, number(run, 'doubt_since'), redis.call('HVALS', FENCES .. run.id), read[2] or '', read[3] or '')
