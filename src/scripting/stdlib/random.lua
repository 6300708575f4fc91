-- Redis's math.random: the 48-bit generator of lrand48, held in two halves so that every product is exact.
-- A seed lasts for one run, after which the sequence goes on from where it was.
local native = ...
local select, tonumber, type = select, tonumber, type
local floor, tobit = math.floor, bit.tobit
local run_number, scale, to_int = native.run_number, native.scale_random, native.to_int

local HALF = 2 ^ 24
local FACTOR_HIGH, FACTOR_LOW, ADDEND = 0x5DE, 0xECE66D, 0xB
local LARGEST = 2 ^ 31 - 1

local high, low = 0x1234AB, 0xCD330E
local seeded_run, unseeded_high, unseeded_low

local function next_fraction()
  if seeded_run and seeded_run ~= run_number() then
    seeded_run, high, low = nil, unseeded_high, unseeded_low
  end
  local product = low * FACTOR_LOW + ADDEND
  local carry = floor(product / HALF)
  high = (high * FACTOR_LOW + low * FACTOR_HIGH + carry) % HALF
  low = product - carry * HALF
  return (high * 2 ^ 7 + floor(low / 2 ^ 17)) % LARGEST / LARGEST
end

local function is_int(value)
  return type(value) == 'number' and tobit(value) == value
end

function math.random(...)
  local fraction, count = next_fraction(), select('#', ...)
  local lowest, highest = ...
  if count == 0 then
    return fraction
  elseif count == 1 then
    lowest, highest = 1, lowest
  end
  if count <= 2 and is_int(lowest) and is_int(highest) and lowest <= highest and highest - lowest < LARGEST then
    return floor(fraction * (highest - lowest + 1)) + lowest
  end
  return scale(fraction, ...)
end

function math.randomseed(...)
  if not tonumber((...)) then
    return to_int(...)
  end
  local seed = to_int(...) % 2 ^ 32
  if not seeded_run then
    unseeded_high, unseeded_low = high, low
  end
  seeded_run, high, low = run_number(), floor(seed / 2 ^ 8), seed % 2 ^ 8 * 2 ^ 16 + 0x330E
end

-- Between runs: gives the state that the next will start from, and replaces that if it is given another.
function native.exchange_random_state(new)
  local old = seeded_run and unseeded_high * HALF + unseeded_low or high * HALF + low
  if new then
    seeded_run, high, low = nil, floor(new / HALF), new % HALF
  end
  return old
end
