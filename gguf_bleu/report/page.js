// The list of sentences. Only those on show become elements, however many there are.

const PAGE = 30;
const data = JSON.parse(document.getElementById("data").textContent);
const [controls, pairChoice, runChoice, filter, search, count, list, more] =
  ["controls", "pair", "run", "filter", "search", "count", "list", "more"].map((id) => document.getElementById(id));

// A candidate's sentence stands against the baseline's, and the baseline's against its references.
function entriesOf(pair, runNumber) {
  const baseline = pair.runs[0], run = pair.runs[runNumber];
  return run.texts.map((own, n) => {
    const text = own === 0 ? baseline.texts[n] : own;
    const failed = Object.keys(run.faults[n] ?? {});
    const isBaseline = run === baseline;
    return {
      pair, run, n, text, failed,
      isChanged: isBaseline ? pair.references.every((column) => column[n] !== text) : own !== 0,
      isHarmed: failed.some((check) => isBaseline || !baseline.faults[n]?.[check]),
      loss: (isBaseline ? 0 : baseline.scores[n]) - run.scores[n],
    };
  });
}

const sorted = new Map();
function chosenEntries() {
  const key = `${pairChoice.value}/${runChoice.value}`;
  if (!sorted.has(key)) {
    const pairs = pairChoice.value ? [data.pairs[pairChoice.value]] : data.pairs;
    const candidates = [...data.pairs[0].runs.keys()].slice(1);
    const runs = runChoice.value || !candidates.length ? [Number(runChoice.value)] : candidates;
    const entries = pairs.flatMap((pair) => runs.flatMap((run) => entriesOf(pair, run)));
    sorted.set(key, entries.sort((a, b) => b.isHarmed - a.isHarmed || b.loss - a.loss));
  }
  return sorted.get(key);
}

function passesFilter(entry, kind) {
  if (kind === "all") return true;
  if (kind === "changed") return entry.isChanged || entry.isHarmed;
  if (kind === "harmed") return entry.isHarmed;
  return kind === "broken" ? entry.failed.length > 0 : entry.failed.includes(kind);
}

// What all runs share of a sentence is searched once.
function matcher(pattern) {
  const shared = new Map(data.pairs.map((pair) => {
    const columns = [pair.sources, ...pair.references, pair.runs[0].texts];
    return [pair, pair.runs[0].texts.map((_, n) => columns.some((column) => pattern.test(column[n] ?? "")))];
  }));
  return (entry) => shared.get(entry.pair)[entry.n] || pattern.test(entry.text);
}

function heading({ pair, run, n, failed, loss }) {
  const amount = Math.abs(loss).toFixed(data.decimals);
  const verb = run === pair.runs[0] ? `scores ${run.scores[n].toFixed(data.decimals)}` : `${loss < 0 ? "gains" : "loses"} ${amount}`;
  const where = `${data.pairs.length > 1 ? `${pair.name}, ` : ""}sentence ${n + 1}`;
  const baseline = pair.runs[0];
  const checks = failed.map((check) => run !== baseline && baseline.faults[n]?.[check]
    ? element("span", "check shared", `${data.checks[check]}, in ${baseline.label} too`)
    : element("span", "check", data.checks[check]));
  return element("h3", "", element("bdi", "", run.label), ` ${verb} ${data.unit} `, element("span", "quiet", where), ...checks);
}

function article(entry, pattern) {
  const { pair, run, n, text } = entry, baseline = pair.runs[0];
  const references = pair.references.map((column, k) => [pair.references[1] ? `Reference ${k + 1}` : pair.referenceTitle, column[n]]);
  const above = run === baseline ? references : [[baseline.label, baseline.texts[n]]];
  const compared = above.map(([, other]) => differences(other, text));
  const size = (flags) => flags[0].reduce((a, b) => a + b, 0) + flags[1].reduce((a, b) => a + b, 0);
  const nearest = compared.reduce((best, own) => (size(own) < size(best) ? own : best));
  const context = [...(pair.sources.length ? [["Source", pair.sources[n]]] : []), ...(run === baseline ? [] : references)];
  const lines = [
    ...context.map(([label, own]) => [label, sentence(own, pattern)]),
    ...above.map(([label, own], k) => [label, sentence(own, pattern, compared[k] === nearest ? nearest[0] : [], "lost")]),
    [run.label, sentence(text, pattern, nearest[1], "added")],
    ...Object.values(run.faults[n] ?? {}).map((fault) => ["Fault", element("p", "fault", fault)]),
  ];
  return element("article", "", heading(entry), ...lines.flatMap(([label, shown]) => [element("bdi", "label quiet", label), shown]));
}

let matching = [], pattern = null;

function showMore() {
  const shown = list.children.length;
  list.append(...matching.slice(shown, shown + PAGE).map((entry) => article(entry, pattern)));
  more.hidden = list.children.length === matching.length;
}

function update() {
  const wanted = search.value.trim().normalize("NFC"), kind = filter.value;
  pattern = wanted ? new RegExp(wanted.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), "iu") : null;
  const every = chosenEntries(), found = pattern ? every.filter(matcher(pattern)) : every;
  matching = found.filter((entry) => passesFilter(entry, kind));
  const others = pattern && found.length > matching.length ? ` Under “All”, ${found.length.toLocaleString("en")} match.` : "";
  count.textContent = `${matching.length.toLocaleString("en")} of ${every.length.toLocaleString("en")} translations.${others}`;
  list.replaceChildren();
  showMore();
}

controls.addEventListener("input", update);
controls.addEventListener("submit", (event) => event.preventDefault());
more.addEventListener("click", showMore);
// Filling the list at once lets the browser scroll to the right place for an address with #repeat.
update();
// After Back, the browser restores the controls only once the page has loaded.
addEventListener("pageshow", () => setTimeout(update));
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((own) => (own.open = true)));
