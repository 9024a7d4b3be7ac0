// Which characters of two sentences differ, and a sentence as an element with its marks.

const UNSPACED = "\\u0e00-\\u109f\\u1780-\\u17ff\\u3000-\\u9fff\\uff00-\\uffef";
const WORD = new RegExp(`(\\s*)([${UNSPACED}]\\p{M}*|[^\\s${UNSPACED}]+)`, "gu");
const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{1e900}-\u{1e95f}]/gu;
const MOST_STEPS = 1e6;

function wordsOf(text) {
  return [...text.matchAll(WORD)].map((match) => ({ start: match.index, space: match[1], word: match[2] }));
}

// The pairs of words in a longest common subsequence. Too long a pair has only its common start.
function common(a, b) {
  if (a.length * b.length > MOST_STEPS) {
    const end = a.findIndex((own, n) => own.word !== b[n]?.word);
    return a.slice(0, end < 0 ? a.length : end).map((own, n) => [own, b[n]]);
  }
  const rest = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      const isSame = a[i].word === b[j].word;
      rest[i][j] = isSame ? rest[i + 1][j + 1] + 1 : Math.max(rest[i + 1][j], rest[i][j + 1]);
    }
  }
  const pairs = [];
  for (let i = 0, j = 0; i < a.length && j < b.length; ) {
    if (a[i].word === b[j].word) pairs.push([a[i++], b[j++]]);
    else if (rest[i + 1][j] >= rest[i][j + 1]) i++;
    else j++;
  }
  return pairs;
}

// For each of the two, a flag for every character that the other lacks.
function differences(first, second) {
  const flags = [first, second].map((text) => new Uint8Array(text.length).fill(1));
  for (const pair of common(wordsOf(first), wordsOf(second))) {
    const isSpacedAlike = pair[0].space === pair[1].space;
    pair.forEach(({ start, space, word }, side) => {
      flags[side].fill(0, isSpacedAlike ? start : start + space.length, start + space.length + word.length);
    });
  }
  return flags;
}

// By most of its letters, since the first can be a Latin name.
function direction(text) {
  const letters = text.match(/\p{L}/gu)?.length ?? 0;
  return 3 * (text.match(RIGHT_TO_LEFT)?.length ?? 0) > letters ? "rtl" : "ltr";
}

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function sentence(text, pattern, differing = [], markClass = "") {
  const found = new Uint8Array(text.length);
  for (const match of pattern ? text.matchAll(new RegExp(pattern, "giu")) : []) {
    found.fill(1, match.index, match.index + match[0].length);
  }
  const shown = element("p", "", text ? "" : element("i", "quiet", "empty"));
  shown.dir = direction(text);
  for (let start = 0, end = 0; start < text.length; start = end) {
    while (end < text.length && differing[end] === differing[start] && found[end] === found[start]) end++;
    const piece = found[start] ? element("mark", "", text.slice(start, end)) : text.slice(start, end);
    shown.append(differing[start] ? element("span", markClass, piece) : piece);
  }
  return shown;
}
