-- Finds a daemon's socket and token by the rules of dsd's docs/settings.md. Runs in a coroutine, which it suspends
-- while the disk works, and raises a string on failure.
local uv = vim.uv or vim.loop

local M = {}

local FILE_MAX_BYTES = 2 ^ 20
local SOCKET_MAX_BYTES = 107

---@class dsd.Paths
---@field socket string
---@field token_file string
---@field token_was_named? true

--- Calls a libuv function that takes a callback last, and returns what that is given.
---@param start function
---@return string? failure
---@return any result
function M.await(start, ...)
  local thread, args = coroutine.running(), { ... }
  args[#args + 1] = function(...)
    assert(coroutine.resume(thread, ...))
  end
  local started, failure = start(unpack(args))
  if not started then
    return failure
  end
  return coroutine.yield()
end

---@param path string
---@return boolean
function M.exists(path)
  return not M.await(uv.fs_stat, path)
end

---@param path string
---@return string? text without a byte order mark
---@return string? failure
local function read(path)
  local failure, fd = M.await(uv.fs_open, path, 'r', 0)
  if failure then
    return nil, failure
  end
  local read_failure, text = M.await(uv.fs_read, fd, FILE_MAX_BYTES, 0)
  uv.fs_close(fd)
  return text and (text:gsub('^\239\187\191', '')), read_failure
end

---@param name string
---@param pattern string that a usable value matches
---@return string?
local function variable(name, pattern)
  local value = os.getenv(name)
  return value and value:find(pattern) and value or nil
end

---@return string
local function home()
  return variable('HOME', '^/') or uv.os_get_passwd().homedir
end

---@param path? string
---@return string?
local function expand(path)
  return path and path:find('^~%f[/%z]') and home() .. path:sub(2) or path
end

---@param parent string
---@param instance? string
---@return string
local function own_dir(parent, instance)
  return parent .. (instance and '/dsd-' .. instance or '/dsd')
end

--- Makes spaces of the no-break ones, except between other characters of a value, where they may be part of a path.
---@param line string
---@return string
local function with_plain_blanks(line)
  local marked = line:gsub('\194\160', '\0')
  local head, value = marked:match('^([^=:]*.[%s%z]*)(.-)[%s%z]*$')
  return head:gsub('%z', ' ') .. value:gsub('%z+([#;])', ' %1'):gsub('%z', '\194\160')
end

---@param text string what follows a key's `=`
---@return string?
local function setting_value(text)
  local _, quoted = text:match('^%s*(["\'])(.-)%1')
  local value = quoted or vim.trim((text:gsub('%s[#;].*', '')))
  return value ~= '' and value or nil
end

--- The keys of dsd.conf that lead to the daemon.
---@param instance? string
---@return { instance?: string, socket?: string, state_dir?: string }
local function read_settings(instance)
  local dir = own_dir(variable('XDG_CONFIG_HOME', '^/') or home() .. '/.config', instance)
  local settings = {}
  for line in (read(dir .. '/dsd.conf') or ''):gmatch('[^\r\n]+') do
    local key, value = with_plain_blanks(line):match('^%s*([%w_-]+)%s*[=:](.*)')
    if key then
      key = key:lower():gsub('-', '_')
      settings[key] = settings[key] or setting_value(value)
    end
  end
  for _, key in ipairs({ 'socket', 'state_dir' }) do
    local path = expand(settings[key])
    settings[key] = path and (path:find('^/') and path or dir .. '/' .. path)
  end
  return settings
end

--- Whoever can write there could put a socket of their own in the daemon's place, and collect the token.
---@param dir string
---@return string socket
local function private_socket(dir)
  local _, status = M.await(uv.fs_stat, dir)
  if status and (status.uid ~= uv.getuid() or bit.band(status.mode, tonumber('022', 8)) ~= 0) then
    error(dir .. ": the socket's directory must be yours, and writable by nobody else", 0)
  end
  return dir .. '/dsd.sock'
end

---@param instance? string
---@param fallback string the default state directory
---@return string
local function search_socket(instance, fallback)
  local runtime = variable('XDG_RUNTIME_DIR', '^/')
  local usual, system = runtime and own_dir(runtime, instance) or fallback, own_dir('/run', instance)
  for _, dir in ipairs({ usual, fallback, system }) do
    if M.exists(dir .. '/dsd.sock') then
      return dir == system and dir .. '/dsd.sock' or private_socket(dir)
    end
  end
  return private_socket(usual)
end

---@param target dsd.Target
---@return dsd.Paths
function M.find(target)
  local settings = read_settings(target.instance)
  local instance = target.instance or settings.instance
  local state_dir = own_dir(variable('XDG_STATE_HOME', '^/') or home() .. '/.local/state', instance)
  local function unless_named(name)
    return not target.instance and variable(name, '.')
  end
  local socket = expand(target.socket)
    or unless_named('DSD_SOCKET')
    or settings.socket
    or search_socket(instance, state_dir)
  if #socket > SOCKET_MAX_BYTES then
    error(("a socket's path holds at most %d bytes: %s"):format(SOCKET_MAX_BYTES, socket), 0)
  end
  local token_file = expand(target.token_file) or unless_named('DSD_TOKEN_FILE')
  return {
    socket = socket,
    token_file = token_file or (settings.state_dir or state_dir) .. '/token',
    token_was_named = token_file and true or nil,
  }
end

--- A user who has no token file, and named none, may still be admitted by uid.
---@param paths dsd.Paths
---@return string?
function M.read_token(paths)
  if not paths.token_was_named and not M.exists(paths.token_file) then
    return nil
  end
  local text, failure = read(paths.token_file)
  return text and vim.trim(text) or error('cannot read the token: ' .. failure, 0)
end

return M
