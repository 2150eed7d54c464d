// Numbers, times and the stream's text as the page shows them, and the elements that hold them.
/* global data, UNIT_OTHERS */
/* exported byId, plain, element, graphic, barChart, countText, counted, durationText, timeText, dateText, stretchText,
   zoneText, momentText, unitName, callName, offer, spansDays */
'use strict';

const SECOND = 1e9;
const DAY = 86400 * SECOND;

const spansDays = data.bins * data.width > DAY;

const byId = id => document.getElementById(id);

// Control characters and direction overrides are spelled out, as in the terminal.
function plain(text) {
  // eslint-disable-next-line no-control-regex
  return text.replace(/[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/g, character => {
    const code = character.charCodeAt(0);

    return { '\n': '\\n', '\t': '\\t', '\r': '\\r' }[character] ||
      (code < 0x80 ? '\\x' + code.toString(16).padStart(2, '0') : '\\u' + code.toString(16).padStart(4, '0'));
  });
}

// A string among the children becomes text, never markup. Children that are false or null are left out.
function element(tag, className, ...children) {
  const made = document.createElement(tag);

  if (className)
    made.className = className;
  made.append(...children.filter(Boolean).map(child => typeof child === 'string' ? plain(child) : child));
  return made;
}

function graphic(tag, attributes, ...children) {
  const made = document.createElementNS('http://www.w3.org/2000/svg', tag);

  for (const [name, value] of Object.entries(attributes))
    made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// A bar for each count, as high as its square root, so that one burst does not flatten the rest. One that is not zero
// is always high enough to see.
function barChart(counts, className = '', width = 0.9) {
  const highest = Math.max(...counts);
  const bars = counts.map((count, bin) =>
    count ? `M${bin} 1v${-Math.max(Math.sqrt(count / highest), 0.08)}h${width}V1z` : '');

  return graphic('svg', { class: className, viewBox: `0 0 ${counts.length} 1`, preserveAspectRatio: 'none',
                          'aria-hidden': true }, graphic('path', { d: bars.join('') }));
}

// Fills a menu with [value, text] pairs. It is shown only if there is a choice.
function offer(select, choices, choose) {
  select.replaceChildren(...choices.map(([, text]) => element('option', '', text)));
  select.hidden = choices.length < 2;
  select.onchange = () => choose(choices[select.selectedIndex][0]);
  return value => { select.selectedIndex = choices.findIndex(([each]) => each === value); };
}

const countText = count => count.toLocaleString('en-US');
const counted = (count, noun) => `${countText(count)} ${noun}${count === 1 ? '' : 's'}`;
const callName = event => event.replace(/^syscall:/, '');
const unitName = unit => unit === UNIT_OTHERS ? '(other units)' : data.units[unit] || '(no unit)';

function durationText(ns) {
  const [size, name] = [[DAY, 'd'], [3600 * SECOND, 'h'], [60 * SECOND, 'min'], [SECOND, 's'], [1e6, 'ms'], [1e3, 'µs']]
    .find(([each]) => ns >= each * 0.9995) || [1, 'ns'];

  return `${Number((ns / size).toPrecision(3))} ${name}`;
}

// Times count nanoseconds from the first bin, because a number cannot hold those since 1970.
function isoText(time, zoneOffset, digits) {
  const moment = BigInt(data.origin) + BigInt(Math.round(time));
  const second = new Date((Number(moment / BigInt(SECOND)) + zoneOffset) * 1000).toISOString().slice(0, 19);

  return second + (digits ? '.' + String(moment % BigInt(SECOND)).padStart(9, '0').slice(0, digits) : '');
}

// The decimals that tell multiples of `step` apart.
const digitsFor = step => Math.max(0, 9 - /0*$/.exec(String(step))[0].length);

const dateText = time => isoText(time, data.zoneOffset, 0).slice(0, 10);
// As `query --since` takes it.
const momentText = time => isoText(time, 0, digitsFor(data.width)) + 'Z';

function timeText(time, step = data.width) {
  if (!data.hasWallClock)
    return `${((Number(data.origin) + time) / SECOND).toFixed(digitsFor(step))} s`;
  const text = isoText(time, data.zoneOffset, digitsFor(step));

  return spansDays ? text.slice(5).replace('T', ' ') : text.slice(11);
}

const stretchText = (from, to) => `${timeText(from * data.width)} – ${timeText(to * data.width)}`;

function zoneText() {
  const offset = new Date(Math.abs(data.zoneOffset) * 1000).toISOString().slice(11, 16);

  return data.zoneOffset ? `UTC${data.zoneOffset < 0 ? '−' : '+'}${offset}` : 'UTC';
}
