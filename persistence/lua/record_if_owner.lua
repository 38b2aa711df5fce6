local run, token = load(arg()), arg()
if not owns(run, token) then return reply('not_owner') end

apply_changes(run)
return reply('ok')
