# These replace jaq's definitions where those differ from jq's, and add some that jaq lacks.

def _set($path; $value):
  if $path == [] then $value
  else $path[0] as $step
    | (.[$step] | _set($path[1:]; $value)) as $child
    | if . != null then . elif $step | isstring then {} else [] end
    | if isarray and ($step | isnumber) and $step >= length then . + [range(length; $step) | null] + [$child]
      else .[$step] = $child
      end
  end;
def setpath($path; $value): _set($path; $value);
def delpaths($paths): _delpaths($paths);
def del(paths): _delpaths([path(paths)]);

# `rewrite.rs` turns `=`, `|=` and the other assignments into calls of these.
def _assign(paths; $value): reduce path(paths) as $path (.; _set($path; $value));
def _modify(paths; update):
  reduce path(paths) as $path ([., []];
    [first(.[0] | getpath($path) | update)] as $new
    | if $new == [] then .[1] += [$path] else .[0] |= _set($path; $new[0]) end)
  | .[1] as $deleted | .[0] | _delpaths($deleted);

def tostring: _whole | "\(.)";
def @text: tostring;
def tonumber:
  if isnumber then .
  elif isstring and test("^\\s*[-+]?0[0-9]") then sub("^\\s*(?<sign>[-+]?)0+(?<digit>[0-9])"; .sign + .digit) | tonumber
  else totype(isnumber; error("cannot parse as number"))
  end;

def from_entries:
  reduce .[] as $entry ({};
    .[$entry | .key // .k // .name // .Name // .K // .Key | tostring] =
      ($entry | if has("value") then .value elif has("v") then .v else .Value end));
def with_entries(f): to_entries | map(f) | from_entries;
def join($separator):
  [.[] | if . == null then "" elif isarray or isobject then error("cannot join an array or an object") else tostring end]
  | .[:-1][] += $separator | add // "";

def IN(values): . as $wanted | any(values; . == $wanted);
def IN(source; values): any(source | IN(values); .);
def INDEX(rows; key): reduce rows as $row ({}; .[$row | key | tostring] = $row);
def INDEX(key): INDEX(.[]; key);
def @csv: map(if isstring then "\"" + gsub("\""; "\"\"") + "\"" end) | join(",");
def @tsv: map(if isstring then gsub("\\\\"; "\\\\") | gsub("\t"; "\\t") | gsub("\n"; "\\n") | gsub("\r"; "\\r") end) | join("\t");
