import { LabIcon } from "@jupyterlab/ui-components";

export const chipIcon = new LabIcon({
  name: "acc-jupyter:chip",
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <path class="jp-icon3 jp-icon-selectable" fill="#616161" fill-rule="evenodd"
      d="M2 2h8v8H2zM14 2h8v8h-8zM2 14h8v8H2zM14 14h8v8h-8zM10 5h4v2h-4zM10 17h4v2h-4zM5 10h2v4H5zM17 10h2v4h-2z
        M4 4v4h4V4zM16 16v4h4v-4z"/>
  </svg>`,
});
