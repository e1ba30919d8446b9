// Fetches a page again for as long as it asks for that, and shows the new one in its place.
"use strict";

const isInUse = (main) =>
  document.hidden || !getSelection().isCollapsed || main.querySelector("input:focus") !== null;

async function refresh(main) {
  const answer = await fetch(location.origin + location.pathname + location.search);
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html").querySelector("main");
  if (!fresh) throw new Error(answer.statusText);
  if (isInUse(main) || fresh.isEqualNode(main)) return;
  const scrolled = Array.from(main.querySelectorAll(".scroll"), (box) => box.scrollLeft);
  main.replaceWith(fresh);
  fresh.querySelectorAll(".scroll").forEach((box, place) => (box.scrollLeft = scrolled[place] ?? 0));
}

(async () => {
  for (let main; (main = document.querySelector("main[data-again]")); ) {
    await new Promise((wake) => setTimeout(wake, Number(main.dataset.again)));
    if (isInUse(main)) continue;
    document.getElementById("offline").hidden = await refresh(main).then(() => true, () => false);
  }
})();
