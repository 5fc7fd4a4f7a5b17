-- Mends what nbdev and Pandoc make of the notebooks.

-- nbdev's source links need a repository's address, and settings.ini has none.
local function drop_source_link(paragraph)
  local first = paragraph.content[1]
  if first and first.t == "Link" and first.target:match("^/?blob/") then
    return {}
  end
end

-- nbdev links any word in backticks that is also some function's name, such as `label` or `fit`.
-- The README is read without the site, so there no such link leads anywhere.
local function unlink_plain_word(link)
  local first = link.content[1]
  local automatic = #link.content == 1 and first.t == "Code" and link.target:match("%.html#")
  if automatic and (first.text:match("^%l+$") or not quarto.doc.is_format("html:js")) then
    return first
  end
end

-- MathML has no \tag, and the equations' numbers are the papers'.
local function number_equation(math)
  math.text = math.text:gsub("\\tag{(.-)}", "\\qquad \\text{(%1)}")
  return math
end

return { { Para = drop_source_link }, { Link = unlink_plain_word, Math = number_equation } }
