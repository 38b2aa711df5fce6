local run, receipt, delay, accept_divergence, detail = load(arg()), arg(), tonumber(arg()), arg(), arg()
if not run then return reply('missing') end
if already_ordered(run, receipt) then return reply('ok') end
if run.status ~= 'dead' then return reply('refused', run.status) end

redis.call('HSET', run.key, 'order_receipt', receipt)
if accept_divergence == '1' then redis.call('HSET', run.key, 'accepted_at', int(now)) end
revive(run, delay)
emit(run, 'run_redriven', detail)
return reply('ok')
